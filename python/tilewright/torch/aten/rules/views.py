"""Operators that move items or make constants."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import torch

from tilewright.torch.aten.context import NATURAL, Context, Value, equals
from tilewright.torch.aten.graph import Node, named, tw
from tilewright.torch.aten.rules.pointwise import converted
from tilewright.torch.aten.rules.table import rule
from tilewright.torch.aten.tensors import MOST_AXES, Size, is_float, need, shape_of

ALL = slice(None)  # which is told by identity, since the bounds of a slice may be nodes
_END = 2**62  # a bound from here on means that there is none
_CONSTANTS = dict.fromkeys(("0", "0.0", "False"), "zeros") | dict.fromkeys(("1", "1.0", "True"), "ones")


def along(axis: int, subscript: object) -> tuple[Any, ...]:
    return *[ALL] * axis, subscript


def spread(vector: Node, inner_axes: int) -> Node:
    return vector[:, *[None] * inner_axes] if inner_axes else vector


def _subscripted(x: Value, base: Node, items: Sequence[Any], shape: Sequence[Size]) -> Value:
    """`items` has one for every axis of `base`."""
    taken = [place for place, item in enumerate(items) if item is not ALL]
    if not taken:
        return x.moved(base, shape)
    is_at_end = taken[0] > 1 and taken[0] > len(items) - taken[-1]
    short = [..., *items[taken[0] :]] if is_at_end else items[: taken[-1] + 1]
    return replace(x.moved(base[*short], shape), subscripted=(base, tuple(items)))


def _places(items: Sequence[Any]) -> list[int]:
    """Those of the items that give an axis."""
    return [place for place, item in enumerate(items) if isinstance(item, slice | None)]


def indexed(x: Value, subscripts: Mapping[int, Any], shape: Sequence[Size]) -> Value:
    """By axis. They join the subscripts that made `x`, if they can."""
    base, items = x.subscripted or (x.node, (ALL,) * x.rank)
    pairs = [(items[_places(items)[axis]], new) for axis, new in subscripts.items()]
    if not all(old is ALL or (old is None and equals(new, 0)) for old, new in pairs):
        base, items = x.node, (ALL,) * x.rank
    changes = {_places(items)[axis]: subscript for axis, subscript in subscripts.items()}
    joined = [changes.get(at, item) for at, item in enumerate(items) if not (item is None and at in changes)]
    return _subscripted(x, base, joined, shape)


def _ones_added(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that make one shape into the other, if any do."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if axis - len(added) == len(short) or short[axis - len(added)] != size:
            added.append(axis)
    return added if len(long) - len(added) == len(short) and all(long[a] == 1 for a in added) else None


def between(cx: Context, start: Size, end: Size, step: int = 1) -> slice:
    """With nothing for what goes without saying."""
    bounds = [None if x is None else cx.size(x) for x in (start or None, end, None if step == 1 else step)]
    return ALL if all(bound is None for bound in bounds) else slice(*bounds)


def slice_of(cx: Context, start: Size, end: Size, step: Size) -> slice:
    need(isinstance(step, int), "a slice's step is dynamic")
    for bound in (start, end):  # only a constant wraps in the language
        need(isinstance(bound, int | None) or cx.is_nonnegative(bound), "a slice's bound may be negative")
    return between(cx, start, None if isinstance(end, int) and end >= _END else end, step)


def reshaped(cx: Context, x: Value, shape: Sequence[Size]) -> Value:
    source = x if x.unflattened is None else x.unflattened
    for same in (source, x):
        if same.shape == tuple(shape):
            return same
    if added := _ones_added(source.shape, shape):
        base, items = source.subscripted or (source.node, (ALL,) * source.rank)
        for axis in added:
            place = [*_places(items), len(items)][axis]
            items = (*items[:place], None, *items[place:])
        result = _subscripted(source, base, items, shape)
    elif removed := _ones_added(shape, source.shape):
        result = indexed(source, dict.fromkeys(removed, 0), shape)
    else:
        result = source.moved(cx.reshape(source, shape), shape)
    return replace(result, unflattened=source)


@rule("view _unsafe_view reshape unsqueeze squeeze squeeze.dim squeeze.dims alias detach", free=True)
def _reshape(cx: Context, x: Value, *_how: object) -> Value:
    return reshaped(cx, x, cx.shape)


@rule("expand", free=True)
def _expand(cx: Context, x: Value, *_how: object) -> Value:
    if x.shape == cx.shape:
        return x
    return replace(x.moved(tw.broadcast_to(x, cx.sizes(cx.shape)), cx.shape), unexpanded=x)


@rule("permute", free=True)
def _permute(cx: Context, x: Value, dims: Sequence[int]) -> Value:
    order = [x.axis(dim) for dim in dims]
    moving = [axis for axis in range(x.rank) if order[axis] != axis]
    if moving == [x.rank - 2, x.rank - 1]:
        packed = x.packed and (x.packed[0], not x.packed[1])
        return replace(x.moved(x.T if x.rank == 2 else x.mT, cx.shape), packed=packed)
    return (
        x.moved(x.swapaxes(*moving) if len(moving) == 2 else x.transpose(*order), cx.shape) if moving else x
    )


@rule("transpose.int t", free=True)
def _transpose(cx: Context, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(cx, x, order)


@rule("slice.Tensor", free=True)
def _slice(cx: Context, x: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    if x.shape == cx.shape:
        return x
    return part(cx, x, {x.axis(dim): slice_of(cx, start, end, step)}, cx.shape)


def part(cx: Context, x: Value, slices: Mapping[int, slice], shape: Sequence[Size]) -> Value:
    """Our slice of a dynamic axis is dynamic, where PyTorch may know its size, and broadcast it."""
    is_pinned = any(isinstance(shape[axis], int) and not isinstance(x.shape[axis], int) for axis in slices)
    result = indexed(x, slices, shape)
    return x.moved(cx.reshape(result, shape), shape) if is_pinned else result


def position(cx: Context, index: Size) -> Any:
    need(isinstance(index, int) or cx.is_nonnegative(index), "an index may be negative")
    return cx.size(index)


@rule("select.int", free=True)
def _select(cx: Context, x: Value, dim: int, index: Size) -> Value:
    return indexed(x, {x.axis(dim): position(cx, index)}, cx.shape)


@rule("split.Tensor split_with_sizes", free=True)
def _split(cx: Context, x: Value, _sizes: object, dim: int) -> list[Value]:
    shapes = list(map(shape_of, cx.results))
    return [
        part(cx, x, {x.axis(dim): between(cx, end - shape[dim], None if end == x.shape[dim] else end)}, shape)
        for shape, end in zip(shapes, accumulate(shape[dim] for shape in shapes), strict=True)
    ]


@rule("unbind.int", free=True)
def _unbind(cx: Context, x: Value, dim: int) -> list[Value]:
    return [indexed(x, {x.axis(dim): i}, cx.shape) for i in range(len(cx.results))]


@rule("flip")
def _flip(cx: Context, x: Value, dims: Sequence[int]) -> Value:
    return indexed(x, {x.axis(dim): slice(None, None, -1) for dim in dims}, x.shape)


def _join(function: Callable[..., Node], cx: Context, parts: Sequence[Value], dim: int) -> Value:
    parts = [converted(x, cx.dtype) for x in parts if 0 not in x.shape]
    wide = any(x.wide for x in parts)
    return Value(function([x.to(cx.dtype) if wide else x for x in parts], axis=dim), cx.shape, cx.dtype, wide)


rule("cat")(partial(_join, tw.concatenate))
rule("stack")(partial(_join, tw.stack))


@rule("repeat")
def _repeat(cx: Context, x: Value, repeats: Sequence[Size]) -> Value:
    pairs = zip(repeats, (1,) * (len(repeats) - x.rank) + x.shape, strict=True)
    axes = [(new, old) for count, size in pairs for new, old in ((count, 1), (size, size)) if new != 1]
    need(len(axes) <= MOST_AXES, "it takes more than six axes")
    copies = tw.broadcast_to(cx.reshape(x, [old for _, old in axes]), cx.sizes([new for new, _ in axes]))
    return x.moved(cx.reshape(copies, cx.shape), cx.shape)


@rule("repeat_interleave.self_int")
def _repeat_each(cx: Context, x: Value, repeats: Size, dim: int | None, _size: object) -> Value:
    return x.moved(x.repeat(cx.size(repeats), axis=dim), cx.shape)


def created(cx: Context, function: str, shape: Sequence[Size], dtype: torch.dtype) -> Value:
    node = getattr(tw, function)(cx.sizes(shape), *[dtype] * (dtype != torch.float32))
    return Value(node, tuple(shape), dtype)


def filled(cx: Context, shape: Sequence[Size], value: object) -> Value:
    need(isinstance(value, int | float) or cx.dtype != torch.bool, "a size becomes a bool")
    item = cx.operand(value)
    if function := _CONSTANTS.get(repr(item)):
        return replace(created(cx, function, shape, cx.dtype), limits=(item, item))
    return Value(tw.full(cx.sizes(shape), item, cx.dtype), tuple(shape), cx.dtype)


def _pad(cx: Context, x: Value, pads: Sequence[Size], **options: object) -> Value:
    """PyTorch's widths start at the last axis."""
    for pad in pads:
        need(pad >= 0 if isinstance(pad, int) else cx.is_nonnegative(pad), "its padding may be negative")
    if all(pad == 0 for pad in pads):
        return x
    widths = [(0, 0)] * (x.rank - len(pads) // 2) + list(zip(pads[-2::-2], pads[::-2], strict=True))
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths, strict=True))
    return Value(named("padded", tw.pad(x, tuple(map(cx.sizes, widths)), **options)), shape, x.dtype, x.wide)


@rule("constant_pad_nd")
def padded(cx: Context, x: Value, pads: Sequence[Size], value: object) -> Value:
    need(isinstance(value, int | float) or cx.dtype != torch.bool, "a size becomes a bool")
    item = cx.operand(value)
    return _pad(
        cx, x.rounded(), pads, **({} if _CONSTANTS.get(repr(item)) == "zeros" else {"constant_values": item})
    )


for _rank in (1, 2, 3):
    rule(f"reflection_pad{_rank}d")(partial(_pad, mode="reflect"))
    rule(f"replication_pad{_rank}d")(partial(_pad, mode="edge"))


@rule("roll")
def _roll(cx: Context, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    return x.moved(tw.roll(x, cx.sizes(shifts), tuple(map(x.axis, dims)) or None), x.shape)


rule("full full_like fill.Scalar", free=True)(lambda cx, _like, value, *_: filled(cx, cx.shape, value))
rule("new_full", free=True)(lambda cx, _like, _shape, value, *_: filled(cx, cx.shape, value))
rule("scalar_tensor", free=True)(lambda cx, value, *_: filled(cx, (), value))
rule("zeros zeros_like new_zeros", free=True)(lambda cx, *_: filled(cx, cx.shape, 0))
rule("ones ones_like new_ones", free=True)(lambda cx, *_: filled(cx, cx.shape, 1))


def _steps(cx: Context, start: Size, step: Size) -> Value:
    exact = torch.float64 if is_float(start) or is_float(step) else torch.int64
    need(cx.dtype.is_floating_point or exact == torch.int64, "it counts in fractions")
    need(cx.dtype != torch.bool, "it counts in bools")
    steps = tw.arange(cx.size(cx.shape[0]))
    if (start, step) == (0, 1):
        return converted(Value(steps, cx.shape, torch.int64, limits=NATURAL, is_range=True), cx.dtype)
    if step == 1 and exact == torch.int64:
        steps = tw.arange(cx.size(start), cx.size(start + cx.shape[0]))
    else:
        steps = steps if exact == torch.int64 else steps.astype(exact)
        steps = steps if step == 1 else steps * cx.operand(step, exact)
        steps = steps if start == 0 else steps + cx.operand(start, exact)
    return converted(Value(steps, cx.shape, exact), cx.dtype)


rule("arange", free=True)(lambda cx, *_: _steps(cx, 0, 1))
rule("arange.start", free=True)(lambda cx, start, *_: _steps(cx, start, 1))
rule("arange.start_step", free=True)(lambda cx, start, _end, step, *_: _steps(cx, start, step))


def _triangle(function: Callable[..., Node], cx: Context, x: Value, diagonal: Size) -> Value:
    return Value(function(x, *cx.sizes([diagonal] * (diagonal != 0))), x.shape, x.dtype, x.wide)


rule("tril")(partial(_triangle, tw.tril))
rule("triu")(partial(_triangle, tw.triu))
