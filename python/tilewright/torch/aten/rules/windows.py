"""Convolutions and pooling: products and reductions over sliding windows."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Node, named, tw
from tilewright.torch.aten.rules.pointwise import truncated
from tilewright.torch.aten.rules.products import contraction
from tilewright.torch.aten.rules.table import rule
from tilewright.torch.aten.rules.views import between, filled, indexed, padded, reshaped, spread
from tilewright.torch.aten.tensors import Size, need

_MOST_PHASES = 64  # of a transposed convolution, each of which is a product of its own


class _Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    step: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def _slides(rank: int, *options: Sequence[int]) -> list[_Slide]:
    """From PyTorch's options, each of which has one number or `rank`."""
    need(all(isinstance(n, int) for each in options for n in each), "its window is dynamic")
    return list(map(_Slide, *(list(each) * (rank // len(each)) for each in options)))


def _with_padding(cx: Context, x: Value, ends: Sequence[tuple[int, int]], fill: float) -> Value:
    return padded(cx, x, [width for pair in reversed(ends) for width in pair], fill)


def _windows(cx: Context, x: Value, slides: Sequence[_Slide], counts: Sequence[Size]) -> Node:
    """Along the last axes, which are padded already. PyTorch finds `counts` of them."""
    sizes, steps, _, gaps = zip(*slides, strict=True)
    options = {key: each for key, each in (("step", steps), ("dilation", gaps)) if max(each) > 1}
    view = tw.sliding_window_view(x, sizes, tuple(range(x.rank - len(slides), x.rank)), **options)
    # It may know a count that is dynamic for us, and broadcast it.
    pairs = zip(counts, x.shape[-len(slides) :], strict=True)
    is_pinned = any(isinstance(count, int) and not isinstance(size, int) for count, size in pairs)
    shape = (*x.shape[: -len(slides)], *counts, *sizes)
    return named("windows", cx.reshape(view, shape) if is_pinned else view)


def _correlated(cx: Context, x: Value, filters: Value, slides: Sequence[_Slide], *more: Any) -> Node:
    """`x` is [batch, groups, inputs, area]. `more` is the counts, and the filters' axes before their taps."""
    counts, channels = more
    area, taps = "dhw"[-len(slides) :], "pqr"[-len(slides) :]
    read, made = (channels.replace(absent, "") for absent in "oi")
    batch = "n" * (x.rank - len(read) - len(slides))
    windows = _windows(cx, x, slides, counts)
    return tw.einsum(f"{channels}{taps},{batch}{read}{area}{taps}->{batch}{made}{area}", filters, windows)


def _in_groups(cx: Context, x: Value, weight: Value, groups: int, order: str) -> tuple[Value, Value, str]:
    """The operands with an axis for groups, and the letters of the filters' leading axes."""
    first, second, *window = weight.shape
    rank, filters = len(window), weight.rounded()
    batch, (channels, *area) = x.shape[: -rank - 1], x.shape[-rank - 1 :]
    need(channels == (second * groups if order == "oi" else first), "its channels differ")
    if groups == 1:
        return x.rounded(), named("filters", filters), order
    if (first, second) == (groups, 1):
        return x.rounded(), named("filters", reshaped(cx, filters, (groups, *window))), "g"
    grouped = reshaped(cx, x.rounded(), (*batch, groups, channels // groups, *area))
    filters = reshaped(cx, filters, (groups, first // groups, second, *window))
    return named("grouped", grouped), named("filters", filters), "g" + order


def _with_bias(cx: Context, total: Node, x: Value, weight: Value, bias: Value | None) -> Node:
    rank = weight.rank - 2
    need(bias is None or bias.shape == (cx.shape[-rank - 1],), "its channels differ")
    return contraction(cx, total if bias is None else total + spread(bias.node, rank), x, weight, bias)


@rule("conv1d conv2d conv3d")
def _convolve(cx: Context, x: Value, weight: Value, bias: Value | None, *options: Any) -> Node:
    *geometry, groups = options
    slides = _slides(weight.rank - 2, weight.shape[2:], *geometry)
    items, filters, channels = _in_groups(cx, x, weight, groups, "oi")
    items = _with_padding(cx, items, [(slide.padding,) * 2 for slide in slides], 0)
    total = named("total", _correlated(cx, items, filters, slides, cx.shape[-len(slides) :], channels))
    return _with_bias(cx, cx.reshape(total, cx.shape) if len(channels) == 3 else total, x, weight, bias)


class _Phase(NamedTuple):
    """A transposed convolution's results at one remainder of its stride: a plain one, by some of the taps."""

    taps: range  # descending
    first: int  # the input that the first tap meets for the first result. It may lie in the padding.
    gap: int


def _phase(slide: _Slide, remainder: int) -> _Phase | None:
    size, step, padding, dilation = slide
    taps = [tap for tap in range(size) if (remainder + padding - tap * dilation) % step == 0]
    if not taps:
        return None
    common = math.gcd(step, dilation)
    first = (remainder + padding - taps[-1] * dilation) // step
    return _Phase(range(taps[-1], -1, -(step // common)), first, dilation // common)


@rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def _convolve_transposed(cx: Context, x: Value, weight: Value, bias: Value | None, *options: Any) -> Node:
    stride, padding, extra, groups, dilation = options
    rank = weight.rank - 2
    slides = _slides(rank, weight.shape[2:], stride, padding, dilation)
    need(math.prod(slide.step for slide in slides) <= _MOST_PHASES, "its stride is large")
    items, filters, channels = _in_groups(cx, x, weight, groups, "io")
    # Each phase has this many more results than there are inputs.
    longer = [
        -(-(slide.span - 2 * slide.padding + added) // slide.step) - 1
        for slide, added in zip(slides, list(extra) * (rank // len(extra)), strict=True)
    ]
    counts = [size + more for size, more in zip(x.shape[-rank:], longer, strict=True)]
    phases = [[_phase(slide, remainder) for remainder in range(slide.step)] for slide in slides]

    def overhang(phase: _Phase, more: int) -> int:
        return phase.first + more + (len(phase.taps) - 1) * phase.gap

    ends = [
        (max(0, *(-p.first for p in each if p)), max(0, *(overhang(p, more) for p in each if p)))
        for each, more in zip(phases, longer, strict=True)
    ]
    items = _with_padding(cx, items, ends, 0)
    leading = cx.shape[: -rank - 1] + ((groups, -1) if len(channels) == 3 else cx.shape[-rank - 1 : -rank])

    def results(chosen: Sequence[_Phase]) -> Node:
        """Those of one phase along each axis."""
        parts = {
            items.rank - rank + a: between(
                cx, p.first + ends[a][0], overhang(p, longer[a]) - ends[a][1] or None
            )
            for a, p in enumerate(chosen)
        }
        spans = [count + (len(p.taps) - 1) * p.gap for count, p in zip(counts, chosen, strict=True)]
        taps = {len(channels) + a: slice(p.taps.start, None, p.taps.step) for a, p in enumerate(chosen)}
        some = indexed(filters, taps, (*filters.shape[:-rank], *(len(p.taps) for p in chosen)))
        plain = [_Slide(len(p.taps), dilation=p.gap) for p in chosen]
        met = indexed(items, parts, (*items.shape[:-rank], *spans))
        return named("phase", _correlated(cx, met, some, plain, counts, channels))

    def interleaved(chosen: Sequence[_Phase]) -> Node:
        """With an axis for the phase after each axis of the area that is not chosen yet."""
        if len(chosen) == rank:
            return results(chosen)
        parts = [interleaved([*chosen, phase]) if phase else None for phase in phases[len(chosen)]]
        zeros = tw.zeros_like(next(part for part in parts if part is not None))
        return tw.stack(
            [zeros if part is None else part for part in parts], axis=len(leading) + len(chosen) + 1
        )

    whole = [count * slide.step for count, slide in zip(counts, slides, strict=True)]
    total = named("total", cx.reshape(interleaved([]), (*cx.shape[:-rank], *whole)))
    return _with_bias(cx, total[..., *(slice(cx.size(n)) for n in cx.shape[-rank:])], x, weight, bias)


@rule("convolution")
def _convolution(cx: Context, *arguments: Any) -> Node:
    *operands, dilation, transposed, extra, groups = arguments
    if transposed:
        return _convolve_transposed(cx, *operands, extra, groups, dilation)
    return _convolve(cx, *operands, dilation, groups)


def _pooled(cx: Context, x: Value, slides: Sequence[_Slide], ceil_mode: bool, *fills: float) -> Node:
    """The windows of a pool. `fills` are for its padding, and for what `ceil_mode` adds beyond that."""
    counts, area = cx.shape[-len(slides) :], x.shape[-len(slides) :]
    x = _with_padding(cx, x, [(slide.padding,) * 2 for slide in slides], fills[0])
    if ceil_mode:
        need(all(isinstance(size, int) for size in area), "it has ceil_mode on a dynamic axis")
        reaches = [(count - 1) * slide.step + slide.span for count, slide in zip(counts, slides, strict=True)]
        beyond = [max(reach - size, 0) for reach, size in zip(reaches, x.shape[-len(slides) :], strict=True)]
        x = _with_padding(cx, x, [(0, width) for width in beyond], fills[-1])
    return _windows(cx, x.moved(x.to(cx.dtype), x.shape), slides, counts)


def _max_pool(rank: int, cx: Context, x: Value, window: Any, stride: Any, *options: Any) -> tuple[Node, None]:
    *geometry, ceil_mode = options
    need(cx.dtype != torch.bool, "it pools bools")
    least = -math.inf if cx.dtype.is_floating_point else torch.iinfo(cx.dtype).min
    windows = _pooled(cx, x, _slides(rank, window, stride or window, *geometry), ceil_mode, least)
    return named("peak", windows.max(axis=tuple(range(-rank, 0)))), None


def _avg_pool(rank: int, cx: Context, x: Value, window: Any, stride: Any, *options: Any) -> Node:
    padding, ceil_mode, counts_padding, divisor = options
    need(cx.dtype.is_floating_point or cx.dtype == torch.int64, f"it pools {cx.dtype}")
    slides = _slides(rank, window, stride or window, padding)

    def total(y: Value, *fills: float) -> Node:
        sums: Node = _pooled(cx, y, slides, ceil_mode, *fills).sum(axis=tuple(range(-rank, 0)))
        return named("total", sums)

    if divisor or (not ceil_mode and (counts_padding or not any(padding))):
        count = cx.size(divisor or math.prod(slide.size for slide in slides))
    else:
        count = total(filled(cx, x.shape[-rank:], 1), int(counts_padding), 0)
    return total(x, 0) / count if cx.dtype.is_floating_point else truncated(cx.dtype, total(x, 0), count)


def _adaptive_avg_pool(rank: int, cx: Context, x: Value, _counts: object) -> Node:
    pairs = list(zip(x.shape[-rank:], cx.shape[-rank:], strict=True))
    is_even = all(isinstance(size, int) and isinstance(n, int) and size % n == 0 for size, n in pairs)
    need(is_even, "its windows differ in size")
    return _avg_pool(rank, cx, x, [size // n for size, n in pairs], None, [0], False, True, None)


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    rule(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_avg_pool, _rank))
