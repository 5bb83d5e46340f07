"""PyTorch's side of a comparison: eager and compiled, in each form that might be the fastest."""

import dataclasses
import importlib
import importlib.util
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import tilewright as tw
from tilewright import _core
from tilewright.bench.errors import BenchError
from tilewright.bench.workloads.workload import COMPILED, EAGER, Form, Workload
from tilewright.tools.timing import time_calls

_PRODUCTS = ("matmul", "__matmul__", "mm", "bmm", "linear", "scaled_dot_product_attention")
_SLOW_SECONDS = 1.0  # more than warming up can explain


class Entry(NamedTuple):
    peer: str
    form: str
    run: Callable[[], object]

    @property
    def name(self) -> str:
        return f"{self.peer} ({self.form})" if self.form else self.peer


def load_torch() -> ModuleType | None:
    """PyTorch, set for inference on as many threads as we use; or None if it is not installed."""
    if not _is_installed("torch"):
        return None
    torch = importlib.import_module("torch")
    torch.set_num_threads(tw.get_num_threads())
    torch.set_grad_enabled(False)
    return torch


def compiled(form: Form, torch: ModuleType) -> Callable[..., object]:
    run: Callable[..., object] = torch.compile(form.make(torch), dynamic=False, fullgraph=True)
    return run


def entries(workload: Workload, torch: ModuleType) -> list[Entry]:
    """The forms that are worth timing, each called once and checked."""
    forms = [form for form in workload.forms if _is_installed(form.needs)]
    if "bfloat16" in workload.work and _core.target_name() != "avx512_bf16":
        forms += [widened(form) for form in forms]

    def enter(peer: str, form: Form, run: Callable[..., object]) -> tuple[Entry, float]:
        entry = Entry(peer, form.name, workload.bind(run, torch))
        try:
            seconds, result = time_calls(entry.run)
        except RuntimeError as error:
            raise BenchError(f"{entry.name} failed: {str(error).strip().splitlines()[0]}") from error
        workload.check(entry.name, result, peer=True)
        return entry, seconds

    eager = {form: enter(EAGER, form, form.make(torch)) for form in forms if EAGER in form.peers}

    def promising(peer: str) -> list[Form]:
        """A form is that slow for want of a kernel for its products, which compiling does not supply."""
        own = [form for form in forms if peer in form.peers]
        seconds = {form: eager[form][1] for form in own if form in eager}
        bound = max(_SLOW_SECONDS, 2 * min(seconds.values(), default=0))
        return [form for form in own if seconds.get(form, 0) <= bound]

    torch.compiler.reset()  # cases share their code, and would exhaust its allowance of recompilations
    return [
        *(eager[form][0] for form in promising(EAGER)),
        *(enter(COMPILED, form, compiled(form, torch))[0] for form in promising(COMPILED)),
    ]


def widened(form: Form) -> Form:
    """The same with bfloat16 products done in float32: their operands are widened during the call.

    A product with one row is left alone, since widening the other operand costs more than it does.
    """

    def make(torch: ModuleType) -> Callable[..., object]:
        def is_narrow(x: Any) -> bool:
            return isinstance(x, torch.Tensor) and x.dtype == torch.bfloat16

        class Widening(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
            def __torch_function__(
                self, function: Any, _: Any, arguments: Any = (), options: Mapping[str, Any] | None = None
            ) -> Any:
                if function.__name__ in _PRODUCTS and is_narrow(arguments[0]) and arguments[0].shape[-2] > 1:
                    wide = [x.float() if is_narrow(x) else x for x in arguments]
                    return function(*wide, **(options or {})).bfloat16()
                return function(*arguments, **(options or {}))

        plain, widening = form.make(torch), Widening()

        def run(*tensors: object) -> object:
            with widening:
                return plain(*tensors)

        return run

    return dataclasses.replace(form, make=make, name=f"{form.name}, widened".removeprefix(", "))


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # its package is missing
        return False
