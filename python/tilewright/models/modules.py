"""What our modules have in common, and the simplest of them.

They have the attributes of transformers' own, under the same names, and take and return what those do. So a
module becomes ours by a change of class, and a parent can call a child of either kind.
"""

from collections.abc import Callable
from typing import Any, cast

from torch import Tensor, nn

import tilewright as tw
from tilewright.models.packed import linear_for, operand

METHODS = frozenset({"forward", "expand_kv", "_apply_gate"})  # where transformers' modules do their work


class Part(nn.Module):
    def __init__(self, **members: Any) -> None:
        nn.Module.__init__(self)
        for name, member in members.items():
            is_weight = isinstance(member, Tensor)
            setattr(self, name, nn.Parameter(member, requires_grad=False) if is_weight else member)


def is_changed(module: nn.Module) -> bool:
    """Whether a call of it does other than its class says."""
    return bool(module._forward_hooks or module._forward_pre_hooks) or not vars(module).keys().isdisjoint(
        METHODS
    )


def is_plain(module: object, kind: type[nn.Module]) -> bool:
    """Only then may a fused kernel stand for a call of it."""
    return type(module) is kind and not is_changed(module)


def by_rows(kernel: Callable[..., Tensor], x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """Any number of leading axes, on the one kernel that is compiled for matrices."""
    if x.ndim == 2:
        return kernel(x, *arguments, **options)
    y = kernel(x.reshape(-1, x.shape[-1]), *arguments, **options)
    return y.reshape(*x.shape[:-1], y.shape[-1])


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return by_rows(linear_for(weight.shape), x, operand(weight), bias)


class Linear(Part, nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class SiLU(Part):
    def forward(self, x: Tensor) -> Tensor:
        """For its hooks. Otherwise it is part of its parent's kernel."""
        return nn.functional.silu(x)


class _Norm(Part):
    weight: Tensor
    variance_epsilon: float

    @property
    def eps(self) -> float:
        return self.variance_epsilon

    @eps.setter
    def eps(self, value: float) -> None:
        self.variance_epsilon = value


class RMSNorm(_Norm):
    def forward(self, hidden_states: Tensor) -> Tensor:
        return by_rows(tw.ops.rms_norm, hidden_states, self.weight, eps=self.eps)


class GatedRMSNorm(_Norm):
    def forward(self, hidden_states: Tensor, gate: Tensor) -> Tensor:
        """Of [..., heads, D]."""
        x, gate = hidden_states.flatten(0, -3), gate.flatten(0, -3)
        return cast(Tensor, tw.ops.gated_rms_norm(x, gate, self.weight, eps=self.eps).view_as(hidden_states))
