"""What a workload consists of, and the makings that they share."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.bench.errors import BenchError
from tilewright.tools.allocator import fresh_pages
from tilewright.tools.machine import Resource

Array = NDArray[Any]

EAGER, COMPILED = "PyTorch eager", "torch.compile"

# What a rotation reads before it comes round again: four times a last-level cache of 256 MB.
ROTATION_BYTES = 1 << 30
_HUGE_BYTES = 4 << 20  # from here on, NumPy asks for huge pages
_PERIOD = 1_000_003  # a prime, so that rows do not repeat before there are as many


@dataclass(frozen=True)
class Form:
    """One way to write an operator in PyTorch. Each peer is reported in the fastest of its forms."""

    # Takes the `torch` module, which only the benchmark imports.
    make: Callable[[ModuleType], Callable[..., object]]
    name: str = ""
    peers: tuple[str, ...] = (EAGER, COMPILED)
    needs: str = "torch"  # the module without which this form is left out
    weights: Sequence[int] = ()  # the arguments, by position, that may be packed or frozen ahead of the calls


class _Numbered(NamedTuple):
    call: int
    result: object


@dataclass(frozen=True)
class Workload:
    kernel: Callable[..., object]
    forms: Sequence[Form]
    arguments: tuple[Array, ...]
    # How far results are from the float64 reference, as a fraction of its largest magnitude.
    error: Callable[..., float]
    tolerance: float
    # PyTorch rounds each intermediate to the arguments' type, where a kernel keeps float32.
    peer_tolerance: float
    # What may bound its speed, and how many operations or bytes of each one call takes.
    work: Mapping[Resource, float] = field(default_factory=dict)
    # The work of each stage, if different things bound them. Its limit is then the sum of theirs.
    stages: Sequence[Mapping[Resource, float]] = ()
    # Sets of arguments that calls take in turn, so that none finds its data in a cache; `arguments` is the
    # first. All contenders share one count of calls, and `error` gets a result's number as `call=`.
    rotation: Sequence[tuple[Array, ...]] = ()
    _calls: Iterator[int] = field(default_factory=itertools.count, repr=False)

    def bind(
        self, run: Callable[..., object], torch: ModuleType | None = None, weights: Sequence[int] = ()
    ) -> Callable[[], object]:
        """Makes calls of `run` whose results `check` takes; on tensors that share the arrays, if `torch`."""
        sets: list[Sequence[object]] = [
            with_parameters([_to_tensor(x, torch) for x in arguments], weights, torch) if torch else arguments
            for arguments in self.rotation or [self.arguments]
        ]
        if not self.rotation:
            return functools.partial(run, *sets[0])

        def rotate() -> _Numbered:
            call = next(self._calls)
            return _Numbered(call, run(*sets[call % len(sets)]))

        return rotate

    def check(self, who: str, result: object, *, peer: bool = False) -> float:
        """The error of `result`, which must be within tolerance."""
        number = {"call": result.call} if isinstance(result, _Numbered) else {}
        error = self.error(*map(_to_numpy, outputs(result)), **number)
        tolerance = self.peer_tolerance if peer else self.tolerance
        if not error <= tolerance:
            raise BenchError(
                f"{who} gave a wrong result: its error is {error:.1e}, and {tolerance:.1e} is allowed"
            )
        return error


def outputs(result: object) -> tuple[Any, ...]:
    """The arrays or tensors that a call returned."""
    result = result.result if isinstance(result, _Numbered) else result
    return result if isinstance(result, tuple) else (result,)


def with_parameters(tensors: Sequence[object], weights: Sequence[int], torch: ModuleType) -> list[object]:
    """Makes Parameters of those at the positions `weights`, since only those are packed or frozen."""
    return [torch.nn.Parameter(x, requires_grad=False) if i in weights else x for i, x in enumerate(tensors)]


def turns(nbytes: int) -> int:
    """How many sets of arguments a rotation needs, if a call reads `nbytes` of its own."""
    return -(-ROTATION_BYTES // nbytes)


def aligned(values: Array, dtype: str | None = None) -> Array:
    """A row-major copy that starts on a cache line, as PyTorch's own tensors do."""
    array = _empty(values.shape, dtype or values.dtype.name)
    array[...] = values
    return array


def normal(seed: int, shape: tuple[int, ...], dtype: str, scale: float = 1.0) -> Array:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    values *= scale
    return aligned(values, dtype)


def repeating(seed: int, shape: tuple[int, ...], dtype: str, scale: float = 1.0) -> Array:
    """As `normal` at the speed of a copy, for gigabytes: a million values over and over."""
    array = _empty(shape, dtype)
    period, items = normal(seed, (min(_PERIOD, array.size),), dtype, scale), array.reshape(-1)
    for start in range(0, array.size, _PERIOD):
        items[start : start + _PERIOD] = period[: array.size - start]
    return array


def rounding(dtype: str) -> float:
    """The error to allow for rounding to `dtype` once, after sums in float32."""
    return {"bfloat16": 5e-3, "float16": 6e-4, "float32": 2e-5}[dtype]


def relative_error(result: Array, reference: Array) -> float:
    if result.shape != reference.shape:
        return np.inf
    return float(np.abs(result.astype(np.float64) - reference).max() / np.abs(reference).max())


def _empty(shape: tuple[int, ...], dtype: str) -> Array:
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = fresh_pages(nbytes) if nbytes >= _HUGE_BYTES else np.empty(nbytes + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:nbytes].view(dtype).reshape(shape)


def _to_tensor(array: Array, torch: ModuleType) -> object:
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


def _to_numpy(result: Any) -> Array:
    if isinstance(result, np.ndarray):
        return result
    return np.asarray(result.float() if result.is_floating_point() else result)
