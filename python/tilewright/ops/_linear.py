"""Products with weights as checkpoints store them: plain, int8, block-scaled FP8, or in any format."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

from numpy.typing import DTypeLike

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops._checks import check_float, check_same, check_scaled, require
from tilewright.ops._quantization import quantize

_BLOCK = 128  # the side of the square of FP8 weights that share a scale
_ACTIVATION_BLOCK = 32  # the channels of a token that share a scale, so that an outlier spoils only these


class Weights(NamedTuple):
    """Values [..., out, in], and scales that broadcast against them if they have any."""

    values: Tensor
    scale: Tensor | None
    quantizes: bool = False  # the activations
    # A format's values once more. They are decoded in the loop that reads them, and never as a whole stack.
    decode: Callable[[], Tensor] | None = None

    def part(self, *index: tw.Int | slice) -> "Weights":
        scale, decode = None if self.scale is None else self.scale[index], self.decode
        return Weights(self.values[index], scale, self.quantizes, decode and (lambda: decode()[index]))


class Activations(NamedTuple):
    """Rows [T, in], with a scale for each block of each if they are quantised."""

    values: Tensor
    scale: Tensor | None

    def part(self, rows: Tensor) -> "Activations":
        return Activations(self.values[rows], None if self.scale is None else self.scale[rows])

    def dequantized(self) -> Tensor:
        if self.scale is None:
            return self.values
        return self.values * self.scale.repeat(_ACTIVATION_BLOCK, axis=1)[:, : self.values.shape[1]]


def describe_weights(
    w: Tensor | Weight, scale: Tensor | None, name: str, scale_name: str, quantizes: bool = True
) -> Weights:
    """Checks a matrix, or a stack of them, and its scales. Nothing is copied: the result holds views."""
    if isinstance(w, Weight):
        if scale is not None:
            raise TypeError(f"{name} is a Weight, which holds its own scales, so it takes no {scale_name}")
        return Weights(w.values(), None, quantizes and w.int8_activations, w.values)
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
    return Weights(w, scale, quantizes and by_rows)


def activations_for(w: Weights, x: Tensor) -> Activations:
    if not w.quantizes:
        return Activations(x, None)
    tokens, channels = x.shape
    blocks = -(-channels // _ACTIVATION_BLOCK)
    if spare := blocks * _ACTIVATION_BLOCK - channels:
        x = tw.concatenate([x, tw.zeros((tokens, spare), x.dtype)], axis=1)
    values, scale = quantize(x.reshape(tokens, blocks, _ACTIVATION_BLOCK), tw.int8)
    return Activations(values.reshape(x.shape)[:, :channels], scale)


def project(x: Activations, w: Weights) -> Tensor:
    """x wᵀ, before it is narrowed."""
    rows = x.dequantized()
    if w.scale is not None and w.values.dtype == tw.int8:
        return rows @ w.values.astype(rows.dtype).T * w.scale[:, 0]
    return rows @ widened(w, rows.dtype).T


def times(x: Tensor, w: Weights) -> Tensor:
    return project(activations_for(w, x), w)


def widened(w: Weights, dtype: DTypeLike) -> Tensor:
    """For a product with floats of this type. Make it in the loop or branch that reads it."""
    if w.decode is not None:  # float16 might not hold them
        return w.decode().astype(tw.float32 if dtype == tw.float16 else dtype)
    return w.values if w.scale is None else (w.values * w.scale).astype(dtype)


@tw.jit(dynamic="...")
def linear(
    x: Annotated[Tensor, "... features"],
    w: Annotated[Tensor, "outputs features"] | Weight,
    bias: Annotated[Tensor, "outputs"] | None = None,
    *,
    w_scale: Annotated[Tensor, "scale_rows ..."] | None = None,
    quantize_activations: bool = True,
) -> Tensor:
    """x wᵀ + bias, in the type of x.

    Args:
        x: [..., in].
        w: [out, in]: a tensor, or a weight from `tw.formats`. Quantised weights are decoded as they are read.
        bias: [out].
        w_scale: multiplies a tensor of quantised weights. For int8 it is [out] or [out, 1]. For FP8 it is
            [⌈out / 128⌉, ⌈in / 128⌉], a checkpoint's `weight_scale_inv`.
        quantize_activations: with integer and 4-bit weights, whether x is first quantised to int8, with a
            scale for each 32 channels of a row.
    """
    check_float(x=x, **{} if bias is None else {"bias": bias})
    weights = describe_weights(w, w_scale, "w", "w_scale", quantize_activations)
    outputs, features = weights.values.shape[-2:]
    require(weights.values.ndim == 2, "w must be one matrix, not a stack of them")
    require(x.shape[-1] == features, f"x has {x.shape[-1]} features, but w has {features}")
    require(bias is None or len(bias) == outputs, f"bias must have an item for each of w's {outputs} rows")
    y = times(x.reshape(math.prod(x.shape[:-1]), features), weights)
    return (y if bias is None else y + bias).astype(x.dtype).reshape(*x.shape[:-1], outputs)
