"""Modules that run on another module's weights."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

import tilewright as tw


class Adopter(nn.Module):
    """Holds the parameters, buffers and children of `source` under their names, so checkpoints stay valid.

    Linear children are replaced by ours, and any others by `children`. `source` is not changed.
    """

    def __init__(self, source: nn.Module, **children: nn.Module) -> None:
        nn.Module.__init__(self)
        self.training = source.training
        self._parameters.update(source._parameters)
        self._buffers.update(source._buffers)
        for name, child in source.named_children():
            self.add_module(name, children.get(name) or (Linear(child) if _projects(name, child) else child))


def _projects(name: str, child: nn.Module) -> bool:
    if name.endswith("_proj") and not isinstance(child, nn.Linear):  # its `weight` may not be all of it
        raise ValueError(f"{name} is a {type(child).__qualname__}, not a Linear: merge any adapters first")
    return isinstance(child, nn.Linear)


def scale_of(module: nn.Module, name: str) -> Tensor | None:
    """The scales of a block-FP8 weight."""
    scale: Tensor | None = getattr(module, f"{name}_scale_inv", None)
    return None if scale is None else scale.float()


@functools.cache
def _linear_for(shape: torch.Size) -> Callable[..., Tensor]:
    """`linear`, apart for each shape: a model has so many that one kernel would warn of recompiling."""
    return tw.jit(tw.ops.linear.__wrapped__, dynamic="...")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, scale: Tensor | None = None) -> Tensor:
    return _linear_for(weight.shape)(x, weight, bias, w_scale=scale)


class Linear(Adopter, nn.Linear):
    def __init__(self, source: nn.Module) -> None:
        super().__init__(source)
        self.out_features, self.in_features = self.weight.shape

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, scale_of(self, "weight"))


class RMSNorm(Adopter):
    weight: Tensor

    def __init__(self, source: nn.Module, eps: float) -> None:
        super().__init__(source)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        normed: Tensor = tw.ops.rms_norm(x, self.weight, eps=self.eps)
        return normed
