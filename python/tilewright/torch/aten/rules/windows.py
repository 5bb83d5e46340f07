"""Convolutions and pooling. Each tap of a sliding window meets a slice of the input."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

import torch

from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Node, named, tw
from tilewright.torch.aten.rules.pointwise import truncated
from tilewright.torch.aten.rules.products import contraction
from tilewright.torch.aten.rules.table import rule
from tilewright.torch.aten.rules.views import between, filled, indexed, padded, part, reshaped, spread
from tilewright.torch.aten.tensors import need

_MOST_TAPS = 400


def _taps(
    cx: Context, x: Value, fill: float, rank: int, *options: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Value]]:
    """Each tap, and the items that it meets. The options are the window, stride, padding and dilation."""
    window, stride, padding, dilation = (list(each) * (rank // len(each)) for each in options)
    need(all(isinstance(n, int) for each in options for n in each), "its window is dynamic")
    need(math.prod(window) <= _MOST_TAPS, f"its window has more than {_MOST_TAPS} taps")
    x = named("items", padded(cx, x, [pad for pad in reversed(padding) for _ in "lr"], fill))
    for tap in itertools.product(*map(range, window)):
        slices = {
            axis: between(cx, at * gap, (at + 1 - size) * gap or None, step)
            for axis, at, size, gap, step in zip(
                itertools.count(x.rank - rank), tap, window, dilation, stride
            )
        }
        yield tap, named("part", part(cx, x, slices, x.shape[:-rank] + cx.shape[-rank:]))


def _combined(name: str, function: Callable[..., Node], terms: Iterable[Node]) -> Node:
    return reduce(lambda a, b: named(name, function(a, b)), terms)


@rule("conv1d conv2d conv3d")
def _convolve(cx: Context, x: Value, weight: Value, bias: Value | None, *options: Any) -> Node:
    *geometry, groups = options
    outputs, inputs, *window = weight.shape
    rank, filters = len(window), weight.rounded()
    batch, (channels, *area) = x.shape[: -rank - 1], x.shape[-rank - 1 :]
    need(channels == inputs * groups and (bias is None or bias.shape == (outputs,)), "its channels differ")
    is_depthwise = inputs == 1 and groups == outputs
    n, g, space = "n" * len(batch), "g" * (groups != 1 and not is_depthwise), "dhw"[-rank:]
    if g:
        x = named("grouped", reshaped(cx, x, (*batch, groups, inputs, *area)))
        filters = reshaped(cx, filters, (groups, outputs // groups, inputs, *window))
    named("filters", filters)

    def term(tap: tuple[int, ...], items: Value) -> Node:
        if is_depthwise:
            factors = indexed(filters, dict(enumerate((0, *tap), 1)), (outputs,))
            return items * reshaped(cx, factors, (outputs, *[1] * rank))
        return tw.einsum(f"{g}oi,{n}{g}i{space}->{n}{g}o{space}", filters[..., *tap], items)

    taps = _taps(cx, x, 0, rank, window, *geometry)
    total = _combined("total", operator.add, (named("product", term(*each)) for each in taps))
    total = cx.reshape(total, cx.shape) if g else total
    return contraction(cx, total if bias is None else total + spread(bias.node, rank), x, weight, bias)


@rule("convolution")
def _convolution(cx: Context, *arguments: Any) -> Node:
    *operands, transposed, _output_padding, groups = arguments
    need(not transposed, "it is transposed")
    return _convolve(cx, *operands, groups)


@rule("max_pool2d_with_indices")
def _max_pool(cx: Context, x: Value, window: Any, stride: Any, *options: Any) -> tuple[Node, None]:
    padding, dilation, ceil_mode = options
    need(not ceil_mode, "it has ceil_mode: pad the input instead")
    need(cx.dtype != torch.bool, "it pools bools")
    least = -math.inf if cx.dtype.is_floating_point else torch.iinfo(cx.dtype).min
    taps = _taps(cx, x, least, 2, window, stride or window, padding, dilation)
    return _combined("peak", tw.maximum, (items.to(cx.dtype) for _, items in taps)), None


@rule("avg_pool2d")
def _avg_pool(cx: Context, x: Value, window: Any, stride: Any, *options: Any) -> Node:
    padding, ceil_mode, counts_padding, divisor = options
    need(not ceil_mode, "it has ceil_mode: pad the input instead")
    need(cx.dtype.is_floating_point or cx.dtype == torch.int64, f"it pools {cx.dtype}")

    def total(y: Value) -> Node:
        taps = _taps(cx, y, 0, 2, window, stride or window, padding, [1])
        return _combined("total", operator.add, (items.to(cx.dtype) for _, items in taps))

    if divisor or counts_padding or not any(padding):
        count = cx.size(divisor or window[0] * window[-1])
    else:
        count = total(filled(cx, x.shape[-2:], 1))
    return total(x) / count if cx.dtype.is_floating_point else truncated(cx.dtype, total(x), count)
