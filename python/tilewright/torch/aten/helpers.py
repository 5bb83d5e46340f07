"""Functions in the language that the rules call. A transcribed kernel gets a copy of those that it uses."""

import math

import tilewright as tw
from tilewright import Tensor


def torch_softmax(x: Tensor, axis: int) -> Tensor:
    """As in PyTorch, a row whose greatest item is infinite gives NaN."""
    peak = x.max(axis, keepdims=True, where=True)
    return tw.softmax(x, axis) * tw.where(tw.abs(peak) == math.inf, math.nan, 1.0)


def torch_safe_softmax(x: Tensor, axis: int) -> Tensor:
    """As in PyTorch's attention, a row of -inf gives zeros, and a row with +inf gives NaN."""
    peak = x.max(axis, keepdims=True, where=True)
    return tw.softmax(x, axis) * tw.where(peak == math.inf, math.nan, 1.0)


def torch_log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - x.max(axis, keepdims=True, where=True)
    return shifted - tw.log(tw.exp(shifted).sum(axis, keepdims=True))


def torch_origin(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """What to measure a row from, so that a large mean costs no digits and a constant row is exactly 0.

    It is the middle item if both ends are close to that, and otherwise 0, which keeps a small mean's digits.
    """
    middles = [slice(size // 2, size // 2 + 1) for size in x.shape]
    first, middle, last = (
        x[tuple(picks[axis] if axis in axes else slice(None) for axis in range(x.ndim))].sum(
            axes, keepdims=True
        )
        for picks in ([slice(1)] * x.ndim, middles, [slice(-1, None)] * x.ndim)
    )
    is_close = tw.maximum(tw.abs(first - middle), tw.abs(last - middle)) < tw.abs(middle) / 16
    return tw.where(is_close, middle, 0)


def torch_column_squares(x: Tensor, mean: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The sum of (x - mean)**2, as float64. It is summed in that type only if float32 lacks the range."""
    centred = mean - x
    squares = (centred * centred).sum(axes, keepdims=True)
    is_lost = (squares == math.inf) | ((squares < 1e-20) & (tw.abs(mean) < 1e-6))
    rows = slice(tw.where(is_lost.any(), x.shape[axes[0]], 0))
    wide = (mean - x[(slice(None),) * axes[0] + (rows,)]).astype(tw.float64)
    return tw.where(is_lost, (wide * wide).sum(axes, keepdims=True), squares)


def torch_index(index: Tensor, size: int | tw.Int) -> Tensor:
    """As in PyTorch, a negative index counts from the end."""
    return tw.where(index < 0, index + size, index)
