"""How an accelerated model behaves towards autograd, `torch.compile` and `generate`."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

NO_GRADIENTS = "an accelerated model is for inference only, and has no gradients"


def untraced(function: Function) -> Function:
    """The work is in kernels already, so `torch.compile` would find only graph breaks."""
    return cast(Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


class _Inferred(torch.autograd.Function):
    """Stands in the graph for work that was done outside it, so that `backward` fails and says why.

    The call itself cannot fail, since transformers marks every weight as needing a gradient.
    """

    @staticmethod
    def forward(ctx: Any, result: Tensor, *sources: Tensor) -> Tensor:
        return result.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError(NO_GRADIENTS)


def inferred(result: Tensor, sources: Iterable[Tensor]) -> Tensor:
    if not torch.is_grad_enabled():
        return result
    return cast(Tensor, _Inferred.apply(result, *sources))


def text_positions(positions: Tensor) -> Tensor:
    """M-RoPE's are [axes, batch, tokens]. Without images the axes agree, and one stands for all."""
    has_axes = positions.ndim == 3 and positions.numel() > 0
    return positions[0] if has_axes and bool((positions == positions[0]).all()) else positions


def generation_positions(model: Any, inputs: Tensor, arguments: dict[str, Any]) -> Tensor | None:
    """`generate` counts on from the last column, so padding there must have the last token's position."""
    positions: Tensor | None = type(model)._prepare_position_ids_for_generation(model, inputs, arguments)
    mask = arguments.get("attention_mask")
    if mask is None or positions is None or mask.shape != text_positions(positions).shape:
        return positions
    return torch.where(mask.bool(), positions, positions.cummax(dim=-1).values)
