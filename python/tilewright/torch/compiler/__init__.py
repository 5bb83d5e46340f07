"""`torch.compile(model, backend="tilewright")`.

AOTAutograd gives a functional graph of ATen operators. Runs of its nodes are translated into kernels in the
language, so the compiler sees nothing that a user could not have written.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx import GraphModule

from tilewright.torch.aten.decompositions import DECOMPOSITIONS
from tilewright.torch.aten.tensors import fake
from tilewright.torch.compiler.errors import checked, multiplies_into_narrower_type
from tilewright.torch.compiler.flex import expand_flex_attention
from tilewright.torch.compiler.layouts import addressed_by_strides, safe_offsets
from tilewright.torch.compiler.partition import Partition
from tilewright.torch.operators import is_ours

# Where the graphs that run are counted, during a call of `coverage`.
_tally: ContextVar["Coverage | None"] = ContextVar("tally", default=None)


def _refuse_gradients(*_: object) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(
            "a tensor requires grad, but Tilewright's kernels have no gradients: call the compiled function "
            "under torch.no_grad() or torch.inference_mode()"
        )

    return refuse


def _compile(module: GraphModule) -> Any:
    partition = Partition(module)
    forward, counts = partition.module.forward, _coverage_of(partition)

    def run(*arguments: object) -> Any:
        if tally := _tally.get():
            tally.compiled += counts.compiled
            tally.others += counts.others
        return forward(*arguments)

    return make_boxed_func(run)


def backend(
    module: GraphModule,
    examples: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Any:
    """`mode` and `options` are Inductor's, and have no effect."""
    if multiplies_into_narrower_type(module.graph):
        return module.forward  # which raises
    expand_flex_attention(module)
    addressed: list[torch.Tensor] = []

    def compile_for_inference(graph: GraphModule, _examples: Sequence[object]) -> Any:
        addressed.extend(addressed_by_strides(graph.graph))
        return _compile(graph)

    compiler: Any = aot_autograd(
        fw_compiler=lambda *_: make_boxed_func(_refuse_gradients()),
        bw_compiler=_refuse_gradients,
        inference_compiler=compile_for_inference,
        decompositions={target: partial(checked, target, parts) for target, parts in DECOMPOSITIONS.items()},
    )
    compiled = compiler(module, examples)
    offsets = safe_offsets(examples, addressed)

    def run(*arguments: Any) -> Any:
        if all(arguments[position].storage_offset() == offset for position, offset in offsets.items()):
            return compiled(*arguments)
        if tally := _tally.get():
            tally.others["a graph that addresses a slice of a tensor by strides"] += 1
        return module(*arguments)

    return run if offsets else compiled


def is_free(operator: object) -> bool:
    return getattr(operator, "is_view", False) or operator is torch.ops.aten.lift_fresh_copy.default


@dataclass
class Coverage:
    """How many of a model's operations are ours, and which are not. Views and constants do not count."""

    compiled: int = 0
    others: Counter[str] = field(default_factory=Counter)  # by ATen's name
    reasons: list[str] = field(default_factory=list)  # why an accelerated model's call was not one kernel

    @property
    def share(self) -> float:
        total = self.compiled + self.others.total()
        return self.compiled / total if total else 0.0

    def __str__(self) -> str:
        total = self.compiled + self.others.total()
        lines = [f"{self.compiled} of {total} operations are compiled ({self.share:.1%})"]
        lines += [f"It is not one kernel, because {reason}" for reason in self.reasons]
        return "\n".join(lines + [f"  {count:4} x {name}" for name, count in self.others.most_common()])

    def count(self, operator: object) -> None:
        """One that ran outside a graph's kernels."""
        if is_ours(operator):
            self.compiled += 1
        elif not is_free(operator):
            self.others[str(operator)] += 1


def current_coverage() -> Coverage | None:
    """Where to count operations, during a call of `coverage`."""
    return _tally.get()


def _coverage_of(partition: Partition) -> Coverage:
    result = Coverage(sum(isinstance(node.target, torch._ops.OpOverload) for node in partition.compiled))
    for node in partition.reasons:
        target: Any = node.target
        if any(map(is_ours, (target, *node.args[:1]))):  # one that writes comes wrapped
            result.compiled += 1
        elif isinstance(fake(node), torch.Tensor | tuple | list) and not is_free(target):
            result.others[str(target)] += 1
    return result


def coverage(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coverage:
    """Calls `model` once, through the back end, and counts the operations of the graphs that run."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    # Dynamo keeps its compilations with the code, and gives up on code that has had many. So each model gets
    # code of its own, and the back end is the usual one, whose compilations of the model's code are reused.
    call.__code__ = call.__code__.replace()
    result = Coverage()
    token = _tally.set(result)
    try:
        with torch.no_grad():
            torch.compile(call, backend=backend)(*args, **kwargs)
    finally:
        _tally.reset(token)
    return result
