"""Products with weights as checkpoints store them: plain, int8 or block-scaled FP8."""

import math
from typing import Annotated, NamedTuple

from numpy.typing import DTypeLike

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_same, check_scaled
from tilewright.ops._quantization import quantize

_BLOCK = 128  # the side of the square of FP8 weights that share a scale


class Weights(NamedTuple):
    """Values [..., out, in], and scales that broadcast against them if they are quantised."""

    values: Tensor
    scale: Tensor | None

    def part(self, *index: tw.Int | slice) -> "Weights":
        return Weights(self.values[index], None if self.scale is None else self.scale[index])


class Activations(NamedTuple):
    """Rows [T, in], with their scales [T] if they are quantised."""

    values: Tensor
    scale: Tensor | None

    def part(self, rows: Tensor) -> "Activations":
        return Activations(self.values[rows], None if self.scale is None else self.scale[rows])


def describe_weights(w: Tensor, scale: Tensor | None, name: str, scale_name: str) -> Weights:
    """Checks a matrix, or a stack of them, and its scales. Nothing is copied: the result holds views."""
    check_scaled(w, scale, name, scale_name)
    if scale is None:
        return Weights(w, None)
    *stack, rows, columns = w.shape
    by_rows = w.dtype == tw.int8
    shape = [*stack, rows, 1] if by_rows else [*stack, -(-rows // _BLOCK), -(-columns // _BLOCK)]
    scale = scale[..., None] if by_rows and scale.ndim == w.ndim - 1 else scale
    each = "row" if by_rows else f"{_BLOCK} x {_BLOCK} block"
    check_same(scale.shape, tuple(shape), f"{scale_name} must be {shape}, one for each {each} of {name}")
    scale = tw.broadcast_to(scale, shape)  # which makes its sizes constants
    if not by_rows:
        scale = scale.repeat(_BLOCK, axis=-2).repeat(_BLOCK, axis=-1)[..., :rows, :columns]
    return Weights(w, scale)


def activations_for(w: Weights, x: Tensor) -> Activations:
    return Activations(*quantize(x, tw.int8)) if w.values.dtype == tw.int8 else Activations(x, None)


def project(x: Activations, w: Weights) -> Tensor:
    """x wᵀ, before it is narrowed."""
    if w.scale is None:
        return x.values @ w.values.T
    if x.scale is None:
        return x.values @ (w.values * w.scale).astype(x.values.dtype).T
    return x.values @ w.values.T * x.scale[..., None] * w.scale[:, 0]


def times(x: Tensor, w: Weights) -> Tensor:
    return project(activations_for(w, x), w)


def widened(w: Weights, dtype: DTypeLike) -> Tensor:
    """For a product in which w is not the usual matrix. Make it in the loop or branch that reads it."""
    return w.values if w.scale is None else (w.values * w.scale).astype(dtype)


@tw.jit(dynamic="...")
def linear(
    x: Annotated[Tensor, "... features"],
    w: Annotated[Tensor, "outputs features"],
    bias: Annotated[Tensor, "outputs"] | None = None,
    *,
    w_scale: Annotated[Tensor, "scale_rows ..."] | None = None,
) -> Tensor:
    """x wᵀ + bias, in the type of x.

    Args:
        x: [..., in].
        w: [out, in]. Quantised weights are widened a tile at a time, as they are read.
        bias: [out].
        w_scale: multiplies quantised weights. For int8 it is [out] or [out, 1], and each row of x is
            quantised to int8 too. For FP8 it is [⌈out / 128⌉, ⌈in / 128⌉], a checkpoint's `weight_scale_inv`.
    """
    check_float(x=x, **{} if bias is None else {"bias": bias})
    weights = describe_weights(w, w_scale, "w", "w_scale")
    y = times(x.reshape(math.prod(x.shape[:-1]), w.shape[1]), weights)
    return (y if bias is None else y + bias).astype(x.dtype).reshape(*x.shape[:-1], len(w))
