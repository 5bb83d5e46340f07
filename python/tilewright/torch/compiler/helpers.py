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


def torch_index(index: Tensor, size: int | tw.Int) -> Tensor:
    """As in PyTorch, a negative index counts from the end."""
    return tw.where(index < 0, index + size, index)
