from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from types import CellType, FrameType
from typing import Any, TypeAlias, final, type_check_only

import numpy as np

from tilewright.language.bind import BoundKernel
from tilewright.language.tracer import Specialisation, Tracer
from tilewright.language.trees import Structure
from tilewright.tools.explain import Explanation
from tilewright.tools.profile import Profile
from tilewright.tools.tune import Tuned
from tilewright.tools.verify import Verdict

_DType: TypeAlias = np.dtype[Any]
_Array: TypeAlias = np.ndarray[Any, Any]
_Axes: TypeAlias = Sequence[int] | None
_Subscripts: TypeAlias = Sequence[Index | IndexTensor | Slice | NewAxis | Ellipsis]

class CompileError(Exception):
    """The kernel breaks a rule of the language, or the C++ compiler or cache is unusable."""

class InternalError(Exception):
    """A bug in Tilewright."""

def set_num_threads(count: int | None) -> None:
    """Sets how many threads a call uses, in the whole process. None restores the default."""

def get_num_threads() -> int:
    """How many threads a call uses."""

def chosen_num_threads() -> int | None: ...
def process_cpus() -> list[int]: ...

# The call path.

@final
class Kernel:
    __name__: str
    __wrapped__: Callable[..., Any]
    def __new__(cls, tracer: Tracer, /) -> Kernel: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def bind(self, /, **arguments: Any) -> BoundKernel: ...
    def interpret(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def source(self, /, *args: Any, **kwargs: Any) -> str: ...
    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation: ...
    def profile(self, /, *args: Any, **kwargs: Any) -> Profile: ...
    def verify(self, reference: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Verdict: ...
    def tune(self, /, *args: Any, seconds: float = 30, **kwargs: Any) -> Tuned: ...
    def export(self, directory: str | PathLike[str], /, *args: Any, **kwargs: Any) -> Path: ...
    def emit(self, target: str, /, *args: Any, **kwargs: Any) -> str: ...
    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that PyTorch's modes, transforms and subclasses do not see."""
    def _interpret(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _specialise(self, /, *args: Any, **kwargs: Any) -> Specialisation: ...
    def _trace(self, /, *args: Any, **kwargs: Any) -> Program: ...
    def _trace_dense(self, /, *args: Any, **kwargs: Any) -> Program:
        """For row-major tensors of these types and shapes, which may be on any device."""
    def _prepare(self, /, *args: Any, **kwargs: Any) -> PreparedCall: ...
    @property
    def _tracer(self) -> Tracer: ...

class PartialCall:
    def __init__(self, kernel: Kernel, bound: dict[str, Any], tensors: tuple[object, ...], /) -> None: ...
    def run(self, args: tuple[object, ...], kwargs: dict[str, object], /) -> Any:
        """NotImplemented if it leaves the call to the kernel."""

MAX_DEPTH: int
MAX_ITEMS: int

def open_container(value: object, /) -> tuple[tuple[Any, ...], tuple[Any, ...], tuple[object, ...]] | None:
    """Its keys or attributes' names, its items, and a defaultdict's factory; or None if it is a leaf."""

def rebuild(structure: Structure, leaves: tuple[object, ...], /) -> Any: ...

# What a trace reads.

ABSENT: object

def cell_value(cell: CellType, /) -> object: ...
def dict_item(holder: dict[Any, Any], key: object, /) -> object: ...
def dict_contents(holder: dict[Any, Any], /) -> tuple[object, ...]: ...
def stored_attribute(owner: object, name: str, /) -> object:
    """As `getattr`, but a method or a property is given as it stands in the class."""

def look(probe: Callable[..., object], arguments: tuple[object, ...], /) -> Any:
    """What a guard would find: `probe(*arguments)`, or ABSENT if that raises."""

def same(a: object, b: object, /) -> bool: ...

class TensorWatch:
    @staticmethod
    def over(tensors: tuple[Any, ...], /) -> TensorWatch | None:
        """The tensors must outlive it."""
    def holds(self) -> bool: ...

def refer_to(holders: list[Any], referents: list[Any], /) -> bool:
    """Whether `gc.get_referents(*holders)` would give these very objects."""

def held_only_by(owners: list[object], /) -> set[int]:
    """The addresses of the objects that would be freed with these."""

def watch(
    function: Callable[[], object], steps_of: Callable[[FrameType], object], reader: object, /
) -> tuple[Any, bool]:
    """What the function returns, and whether it was watched to the end."""

def unwatched(function: Callable[[Any], Any], argument: object, /) -> Any: ...

# What the tools are built on.

class PreparedCall:
    """A kernel with checked arguments, which it keeps alive."""

    @property
    def specialisation(self) -> Specialisation: ...
    @property
    def program(self) -> Program: ...
    @property
    def written(self) -> list[str]:
        """The names of the tensors that the kernel writes to, such as `caches[3].k`."""
    @property
    def sizes(self) -> dict[str, int]:
        """The dynamic dimensions."""
    @property
    def integers(self) -> dict[str, int]:
        """The tw.Int arguments, as "argument n"."""
    @property
    def results(self) -> list[tuple[_DType, list[int]]]:
        """The arrays that `run` and `interpret` fill. They must be row-major, and are NumPy's."""
    def run(self, results: Sequence[_Array], code: Code | None = None, poison: bool = False) -> float:
        """Gives the seconds that it took. With `poison`, workspace and scratch start as all ones, or NaN."""
    def interpret(
        self, results: Sequence[_Array], after: str | None = None, device: str | None = None
    ) -> None:
        """Runs the IR as it was traced, or as it is after one of `passes()`."""
    def interpret_plan(self, results: Sequence[_Array], plan: Plan) -> None:
        """Runs the Tile IR of a plan, which must be of this call's program."""
    def passes(self, device: str | None = None) -> list[tuple[str, str]]:
        """The name of each pass, and the IR after it: for this processor, or for an accelerator."""
    def plan(self, code: Code | None = None) -> Plan: ...
    def estimate(self, plan: Plan) -> Estimate: ...
    def propose(
        self, settings: Mapping[str, Setting], estimate: Estimate | None = None, ignored: Sequence[str] = ()
    ) -> list[Proposal]:
        """An estimate for this call saves planning it again. Groups with the `ignored` keys get none."""
    def propose_for(self, device: str) -> list[Proposal]: ...
    def export(self, targets: Sequence[str]) -> dict[str, str]: ...

class Location:
    file: str  # empty if it is not known
    line: int

class Listing:
    text: str
    locations: list[list[Location]]  # for each line of the text, the source lines that it comes from

class Origin:
    """An operation as the user wrote it."""

    name: str  # of the variable that holds its result, or of the array that it writes; may be empty
    kind: str  # a primitive of docs/ir.md
    location: Location
    label: str

class Member:
    origin: Origin
    inlined: list[Origin]  # the views and elementwise work that it does on the way
    why_stored: str  # if its result goes to workspace, why it was not fused with its readers

class Tile:
    axis: str
    extent: str
    size: int
    role: str  # "tasks", "loop", "whole", or "split": a reduction that is split when tasks are few

class Group:
    """Operations that are fused, under one schedule."""

    key: str  # its name in a tuning record
    members: list[Member]
    tiles: list[Tile]
    products: list[str]  # how each matmul runs
    masks: list[str]  # the conditions by which it skips tiles
    condition: str  # if the group has two schedules, when this one runs, such as "t <= 6"
    band: int  # if it runs on bands of rows, how many each has
    tuned: bool

class Stage:
    """A family of tasks. Stage 0 is the code that the calling thread runs between graphs."""

    name: str  # the user's labels, or else what it makes
    location: Location
    groups: list[int]
    parent: int  # the stage whose tasks launch this one; -1 for stage 0
    graph: int  # stages that run as one graph share this number
    waits: list[tuple[int, bool]]  # an earlier stage, and whether for all of its tasks

class Plan:
    name: str
    target: str
    tuned: bool  # whether a record applies
    stages: list[Stage]
    groups: list[Group]
    tensor_ir: Listing
    tile_ir: Listing
    code: Listing

class Work:
    """What a stage itself does in one call. Work that is repeated counts, and skipped tiles do not."""

    known: bool  # false if it depends on data that the kernel computes; the figures are then too low
    may_skip: bool  # tiles count that a mask may exclude; the figures are then too high
    tasks: float
    products: dict[str, float]  # the operations in matmuls, two to a multiply-add, by their operands' type
    arithmetic: float  # all other operations
    bytes: float  # of arguments, results and workspace, each counted once
    scratch: int  # bytes for each worker

class Estimate:
    stages: list[Work]
    workspace: int  # bytes
    workspace_known: bool

class TracedTask:
    worker: int  # 0 is the calling thread; -1 if it never ran
    start: int  # nanoseconds, as time.monotonic_ns counts them
    end: int
    needs: list[tuple[int, int, int]]  # an earlier launch of its graph, and the tasks [first, last) there

class TracedLaunch:
    stage: int
    tasks: list[TracedTask]
    after: list[int]  # the earlier launches of its graph that must end first, with all that they wait for

class TracedGraph:
    parent: tuple[int, int, int] | None  # the graph, launch and task that ran it; None for the caller
    start: int
    end: int
    launches: list[TracedLaunch]

class TracedCall:
    plan: Plan  # the same object for all the calls of one compilation
    estimate: Estimate
    caller: int  # as threading.get_native_id
    threads: int  # how many it might use
    start: int
    end: int
    graphs: list[TracedGraph]  # in the order in which they started

def start_tracing(most_tasks: int) -> None:
    """Records compiled calls from every thread. Raises ValueError if that is already on."""

def stop_tracing() -> tuple[list[TracedCall], int]:
    """The calls, and how many more were left out for taking the trace past `most_tasks`."""

class Setting:
    blocks: list[int]
    parallel: list[int]
    order: list[int]
    forms: list[str]
    split: int
    tasks_per_worker: int
    def __init__(
        self,
        blocks: Sequence[int],
        parallel: Sequence[int],
        order: Sequence[int],
        forms: Sequence[str],
        split: int,
        tasks_per_worker: int,
    ) -> None: ...

class Proposal:
    key: str
    setting: Setting
    present: Setting
    ratio: float  # its predicted time over that of the present setting
    distant: bool  # found by a search from scratch, not by a step from the present setting

class Code:
    """A program under some settings, compiled."""

    def __init__(
        self, program: Program, settings: Mapping[str, Setting], stop: Callable[[], bool] | None = None
    ) -> None:
        """Raises KeyboardInterrupt soon after `stop` is true."""

def compiler() -> list[str]:
    """The command. Raises CompileError if there is none."""

def set_bundled_compiler(zig: bytes, /) -> None:
    """Call it before any kernel is compiled."""

def memory_limit() -> int:
    """The bytes that the machine, or the container, has."""

def cache_location() -> str: ...
def cache_usage() -> tuple[int, int]:
    """How many kernels it holds, and their bytes."""

def clear_cache() -> None: ...
def load_or_trace(recipe: str, trace: Callable[[], bytes], /) -> bytes:
    """What the cache has under `recipe`, or else what `trace` gives, which the cache then keeps."""

def cache_sizes() -> tuple[int, int]:
    """The bytes of L1 and L2 that plans are made for."""

# What the benchmark measures the machine with.

class Probe:
    def __init__(self, source: str) -> None: ...
    def run(self, addresses: Sequence[int], integers: Sequence[int]) -> None: ...

def target_name() -> str: ...
def vector_bytes() -> int: ...
def usable_targets() -> list[str]: ...

# The builder and its operations, which include/tilewright documents.

class Index:
    def __init__(self, value: int, /) -> None: ...
    def constant(self) -> int | None: ...
    def distance(self, other: Index, /) -> int | None:
        """`self - other`, if that is a constant."""

class IndexTensor:
    def __init__(self, tensor: Value, /) -> None: ...

class Slice:
    def __init__(self, start: Index | None, stop: Index | None, step: int, /) -> None: ...

class NewAxis: ...
class Ellipsis: ...

class Program:
    @property
    def written(self) -> list[str]: ...
    @property
    def checked(self) -> bool:
        """Whether TILEWRIGHT_CHECK makes its calls run in the interpreter."""
    def result_formulas(self) -> list[tuple[_DType, list[str]]]:
        """Each size is a Python expression in `given`, the arguments' leaves by name."""
    def tensor_ir(self) -> str: ...
    def emit(self, target: str) -> str: ...
    def export_cuda(self, settings: Mapping[str, Setting], suffix: str, /) -> tuple[str, str, dict[str, str]]:
        """The library's name, which ends in `suffix`; its TileLang module; and its other files."""
    def fingerprint(self) -> str: ...
    def set_tunings(
        self, tunings: Sequence[tuple[Mapping[str, tuple[int, int]], Mapping[str, Setting]]], /
    ) -> None: ...

class Value:
    name: str
    def __init__(self, number: float | Index, /) -> None: ...
    @property
    def dtype(self) -> _DType: ...
    @property
    def shape(self) -> list[Index]: ...
    @property
    def weak(self) -> bool: ...
    @property
    def address(self) -> int: ...

class Builder:
    label: str
    def __init__(self, name: str, /) -> None: ...
    def argument(
        self, name: str, dtype: _DType, dims: Sequence[tuple[str, int | None]], unit_axis: int | None, /
    ) -> Value: ...
    def integer_argument(self, name: str, /) -> Index: ...
    def float_argument(self, name: str, /) -> Value: ...
    def scalar(self, number: Value, /) -> Value: ...
    def empty(self, shape: Sequence[Index], dtype: _DType, /) -> Value: ...
    def full(self, shape: Sequence[Index], value: Value, dtype: _DType | None, /) -> Value: ...
    def arange(self, start: Value, stop: Value, step: Value, dtype: _DType | None, /) -> Value: ...
    def set_tile(self, dimension: str, size: int, /) -> None: ...
    def set_location(self, file: str, line: int, /) -> None: ...
    def finish(self, results: Sequence[Value], /) -> Program: ...

class Range:
    def __init__(self, start: Index, stop: Index, step: int, parallel: bool, /) -> None: ...

class Subroutine:
    def __init__(self, builder: Builder, name: str, /) -> None: ...
    def parameter(self, like: Value, name: str, /) -> Value: ...
    def integer_parameter(self, name: str, /) -> Index: ...
    def finish(self, results: Sequence[Value], /) -> bool: ...
    def close(self) -> None: ...
    @property
    def is_in_scope(self) -> bool: ...
    def can_call(self, arguments: Sequence[Value], /) -> bool: ...
    def call(self, arguments: Sequence[Value], integers: Sequence[Index], /) -> list[Value]: ...

def argument_kind(argument: Value, /) -> str: ...
def can_be_parameter(argument: Value, /) -> bool: ...

class Loop:
    def __init__(self, builder: Builder, range: Range = ..., /) -> None: ...
    def trace(self, variables: Mapping[str, Value], /) -> tuple[bool, dict[str, Value]]: ...
    @property
    def index(self) -> Index: ...
    def leave_if(self, condition: Value, variables: Mapping[str, Value], /) -> None: ...
    def close(self) -> None: ...

class Branch:
    def __init__(self, builder: Builder, condition: Value, /) -> None: ...
    def trace(self, variables: Mapping[str, Value], /) -> tuple[bool, dict[str, Value]]: ...
    @property
    def holds(self) -> bool: ...
    def close(self) -> None: ...

def to_index(scalar: Value, /) -> Index: ...
def require(builder: Builder, condition: Value, message: Sequence[str | Index], /) -> None: ...

_Unary: TypeAlias = Callable[[Value], Value]
_Binary: TypeAlias = Callable[[Value, Value], Value]
_Reduction: TypeAlias = Callable[[Value, _Axes, bool, Value | None], Value]
_Dispersion: TypeAlias = Callable[[Value, _Axes, bool, Value | None, float], Value]
_AlongAxis: TypeAlias = Callable[[Value, int | None], Value]
_Sort: TypeAlias = Callable[[Value, int | None, bool], Value]

@type_check_only
class _Functions:
    """Those of include/tilewright/functions.def."""

    def __getattr__(self, name: str) -> Callable[..., Value]: ...

functions: _Functions
add: _Binary
subtract: _Binary
multiply: _Binary
divide: _Binary
floor_divide: _Binary
remainder: _Binary
power: _Binary
bitwise_and: _Binary
bitwise_or: _Binary
bitwise_xor: _Binary
left_shift: _Binary
right_shift: _Binary
equal: _Binary
not_equal: _Binary
less: _Binary
less_equal: _Binary
greater: _Binary
greater_equal: _Binary
matmul: _Binary
update: _Binary
negative: _Unary
invert: _Unary
copy: _Unary
sum: _Reduction
mean: _Reduction
logsumexp: _Reduction
max: _Reduction
min: _Reduction
argmax: _Reduction
argmin: _Reduction
prod: _Reduction
var: _Dispersion
std: _Dispersion
cumsum: _AlongAxis
cumprod: _AlongAxis
cummax: _AlongAxis
cummin: _AlongAxis
sort: _Sort
argsort: _Sort

class Padding:
    def __init__(self, before: Index, after: Index, value_before: Value, value_after: Value, /) -> None: ...

class RandomStream:
    def __init__(self, seed: Value, offset: Value, /) -> None: ...

def subscript(x: Value, subscripts: _Subscripts, /) -> Value: ...
def assign(target: Value, subscripts: _Subscripts, value: Value, /) -> None: ...
def require_size(kernel: str, parameter: str, x: Value, axis: int, size: Index, /) -> None: ...
def astype(x: Value, dtype: _DType, /) -> Value: ...
def reinterpret(x: Value, dtype: _DType, /) -> Value: ...
def bitcast(x: Value, dtype: _DType, /) -> Value: ...
def gelu(x: Value, approximate: str, /) -> Value: ...
def clip(x: Value, low: Value | None, high: Value | None, /) -> Value: ...
def where(condition: Value, a: Value, b: Value, /) -> Value: ...
def softmax(x: Value, axis: _Axes, where: Value | None, /) -> Value: ...
def log_softmax(x: Value, axis: _Axes, where: Value | None, /) -> Value: ...
def topk(
    x: Value, k: int, axis: int, sorted: bool, where: Value | None, largest: bool, /
) -> tuple[Value, Value]: ...
def einsum(equation: str, operands: Sequence[Value], /) -> Value: ...
def transpose(x: Value, axes: _Axes, /) -> Value: ...
def squeeze(x: Value, axis: _Axes, /) -> Value: ...
def expand_dims(x: Value, axis: _Axes, /) -> Value: ...
def swapaxes(x: Value, first: int, second: int, /) -> Value: ...
def split(x: Value, sections: int | Sequence[Index], axis: int, /) -> list[Value]: ...
def reshape(x: Value, shape: Sequence[Index], /) -> Value: ...
def broadcast_to(x: Value, shape: Sequence[Index], /) -> Value: ...
def concatenate(parts: Sequence[Value], axis: int | None, /) -> Value: ...
def stack(parts: Sequence[Value], axis: int, /) -> Value: ...
def repeat(x: Value, count: Index, axis: int | None, /) -> Value: ...
def take(x: Value, indices: Value, axis: int | None, fill: Value | None, /) -> Value: ...
def take_along_axis(x: Value, indices: Value, axis: int | None, /) -> Value: ...
def put(target: Value, indices: Value, values: Value, axis: int, /) -> None: ...
def add_at(target: Value, subscripts: _Subscripts, values: Value, /) -> None: ...
def bincount(x: Value, length: Index, weights: Value | None, /) -> Value: ...
def searchsorted(sorted: Value, values: Value, side: str, /) -> Value: ...
def full_like(x: Value, value: Value, dtype: _DType | None, /) -> Value: ...
def pad(x: Value, axes: Sequence[Padding], mode: str, /) -> Value: ...
def sliding_window_view(x: Value, size: Index, axis: int, step: int, dilation: int, /) -> Value: ...
def roll(x: Value, shift: Index, axis: int | None, /) -> Value: ...
def tril(x: Value, k: Index, /) -> Value: ...
def triu(x: Value, k: Index, /) -> Value: ...
def random_bits(stream: RandomStream, shape: Sequence[Index], /) -> Value: ...
def random_uniform(stream: RandomStream, shape: Sequence[Index], dtype: _DType, /) -> Value: ...
def random_normal(stream: RandomStream, shape: Sequence[Index], dtype: _DType, /) -> Value: ...
def random_integers(stream: RandomStream, shape: Sequence[Index], low: Index, high: Index, /) -> Value: ...
