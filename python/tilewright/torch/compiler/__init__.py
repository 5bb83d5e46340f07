"""`torch.compile(model, backend="tilewright")`.

AOTAutograd gives a functional graph of ATen operators. Its nodes are written out as kernels in the language,
so the compiler sees nothing that a user could not have written.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx import GraphModule

from tilewright.torch.compiler.partition import Partition
from tilewright.torch.compiler.translate import fake
from tilewright.torch.custom_ops import is_ours

# Only those whose parts we compile. Others would stay with PyTorch, and be slower in pieces.
_DECOMPOSED = """
    addcdiv addcmul addr aminmax binary_cross_entropy binary_cross_entropy_with_logits celu count_nonzero
    deg2rad eye frac glu hardshrink hardsigmoid hardswish heaviside huber_loss isneginf isposinf
    lerp log_sigmoid_forward logaddexp logit mse_loss nan_to_num nansum nll_loss_forward _prelu_kernel
    rad2deg sgn smooth_l1_loss softshrink std_mean xlogy
"""


def _refuse_gradients(*_: object) -> Callable[..., NoReturn]:
    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(
            "a tensor requires grad, but Tilewright's kernels have no gradients: call the compiled function "
            "under torch.no_grad() or torch.inference_mode()"
        )

    return refuse


def _backend(on_partition: Callable[[Partition], object]) -> Callable[..., Any]:
    def compile_graph(module: GraphModule, _examples: Sequence[object]) -> Any:
        partition = Partition(module)
        on_partition(partition)
        return make_boxed_func(partition.module.forward)

    names = [name for name in _DECOMPOSED.split() if hasattr(torch.ops.aten, name)]
    decompositions: Any = get_decompositions([getattr(torch.ops.aten, name) for name in names])
    return aot_autograd(
        fw_compiler=lambda *_: make_boxed_func(_refuse_gradients()),
        bw_compiler=_refuse_gradients,
        inference_compiler=compile_graph,
        decompositions=decompositions,
    )


def backend(module: GraphModule, examples: Sequence[object]) -> Any:
    return _backend(lambda _: None)(module, examples)


def _is_free(operator: object) -> bool:
    return getattr(operator, "is_view", False) or operator is torch.ops.aten.lift_fresh_copy.default


@dataclass
class Coverage:
    """How many of a model's operations are ours, and which are not. Views and constants do not count."""

    compiled: int = 0
    others: Counter[str] = field(default_factory=Counter)  # by ATen's name

    @property
    def share(self) -> float:
        total = self.compiled + self.others.total()
        return self.compiled / total if total else 0.0

    def __str__(self) -> str:
        total = self.compiled + self.others.total()
        lines = [f"{self.compiled} of {total} operations are compiled ({self.share:.1%})"]
        return "\n".join(lines + [f"  {count:4} x {name}" for name, count in self.others.most_common()])

    def _count(self, partition: Partition) -> None:
        self.compiled += sum(isinstance(node.target, torch._ops.OpOverload) for node in partition.compiled)
        for node in partition.reasons:
            target: Any = node.target
            if any(map(is_ours, (target, *node.args[:1]))):  # one that writes comes wrapped
                self.compiled += 1
            elif isinstance(fake(node), torch.Tensor | tuple | list) and not _is_free(target):
                self.others[str(target)] += 1


def coverage(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coverage:
    """Calls `model` once, through the back end, and counts the operations of the graphs that it captures."""
    result = Coverage()

    def call(*args: Any, **kwargs: Any) -> Any:
        return model(*args, **kwargs)

    # Dynamo keeps its compilations with the code, and gives up on code that has had many.
    call.__code__ = call.__code__.replace()
    with torch.no_grad():
        torch.compile(call, backend=_backend(result._count))(*args, **kwargs)
    return result
