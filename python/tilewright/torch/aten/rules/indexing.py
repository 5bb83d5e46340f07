"""Gathers and scatters. In a functional graph, a scatter writes into a copy."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Kind, Node, helper, named, tw
from tilewright.torch.aten.rules.pointwise import converted, promoted
from tilewright.torch.aten.rules.ranges import read_through_slices
from tilewright.torch.aten.rules.table import rule
from tilewright.torch.aten.rules.views import ALL, along, filled, position, slice_of, spread
from tilewright.torch.aten.tensors import Size, need


@rule("embedding")
def _embedding(cx: Context, table: Value, indices: Value, *_training: object) -> Value:
    if (weight := table.weight()) is not None:
        return table.moved(Node(Kind.METHOD, "take", weight, indices, table.dtype), cx.shape)
    return table.moved(table[indices], cx.shape)


@rule("index_select")
def _index_select(cx: Context, x: Value, dim: int, indices: Value) -> Value:
    return x.moved(tw.take(x, indices if indices.rank else indices[None], axis=x.axis(dim)), cx.shape)


def _corner(cx: Context, x: Value, shape: Sequence[Size], but: int | None = None) -> Node:
    """The part of `x` that an index of this shape covers."""
    need(x.rank == len(shape), "its index is a scalar")
    parts = [ALL if axis == but or n == x.shape[axis] else slice(cx.size(n)) for axis, n in enumerate(shape)]
    return x.node if all(part is ALL for part in parts) else x[*parts]


@rule("gather")
def _gather(cx: Context, x: Value, dim: int, indices: Value, _sparse: bool) -> Value:
    axis = x.axis(dim)
    return x.moved(tw.take_along_axis(_corner(cx, x, indices.shape, axis), indices, axis=axis), cx.shape)


def _subscripts(cx: Context, x: Value, indices: Sequence[Value | None]) -> tuple[Any, ...]:
    """A negative index wraps here, which in the language it does not."""

    def subscript(index: Value | None, size: Size) -> Any:
        if index is None:
            return ALL
        need(index.dtype in (torch.int32, torch.int64), "its index is a mask")
        return index if index.limits[0] >= 0 else named("index", helper.torch_index(index, cx.size(size)))

    return tuple(map(subscript, indices, x.shape))


@rule("index.Tensor _unsafe_index.Tensor")
def _index(cx: Context, x: Value, indices: Sequence[Value | None]) -> Value:
    def gather(x: Value, indices: Sequence[Value | None]) -> Node:
        return x[_subscripts(cx, x, indices)]

    has_mask = any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices)
    need(not has_mask, "its index is a mask")
    sliced = read_through_slices(cx, x, indices, gather) if cx.is_functional else None
    return x.moved(gather(x, indices), cx.shape) if sliced is None else sliced


def _written(cx: Context, x: Value, key: tuple[Any, ...], values: object, accumulate: bool = False) -> Value:
    need(not accumulate or cx.dtype != torch.bool, "it adds bools")
    copy = x if cx.in_place else Value(named("updated", x.rounded().copy()), x.shape, x.dtype)
    write = tw.add_at(copy, key, values) if accumulate else Node(Kind.OPERATOR, "setitem", copy, key, values)
    (cx.effects if cx.in_place else copy.node.writes).append(write)
    return copy


@rule("index_put _unsafe_index_put")
def _index_put(
    cx: Context, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    return _written(cx, x, _subscripts(cx, x, indices), values, accumulate)


def _scatter(accumulate: bool, cx: Context, x: Value, dim: int, indices: Value, source: object) -> Value:
    need(x.rank == indices.rank > 0, "its index is a scalar")
    key = tuple(
        indices if axis == x.axis(dim) else spread(tw.arange(cx.size(size)), x.rank - 1 - axis)
        for axis, size in enumerate(indices.shape)
    )
    values = _corner(cx, source, indices.shape) if isinstance(source, Value) else filled(cx, (), source)
    return _written(cx, x, key, values, accumulate)


rule("scatter.src scatter.value")(partial(_scatter, False))
rule("scatter_add")(partial(_scatter, True))


@rule("index_copy")
def _index_copy(cx: Context, x: Value, dim: int, indices: Value, source: Value) -> Value:
    need(indices.rank == 1, "its index is a scalar")
    return _written(cx, x, along(x.axis(dim), indices), source)


@rule("index_add")
def _index_add(cx: Context, x: Value, dim: int, indices: Value, source: Value, alpha: object) -> Value:
    need(indices.rank == 1, "its index is a scalar")
    values = source if alpha == 1 else source.to(cx.dtype) * cx.operand(promoted(cx, alpha))
    return _written(cx, x, along(x.axis(dim), indices), values, accumulate=True)


def _need_shape(source: Value, shape: Sequence[Size]) -> None:
    """A store would broadcast it, where PyTorch raises."""
    pairs = zip(source.shape, shape, strict=False)
    fits = source.rank == len(shape) and all(
        a == b or (a != 1 and not isinstance(a + b, int)) for a, b in pairs
    )
    need(fits, "its source has another shape")


@rule("slice_scatter")
def _slice_scatter(
    cx: Context, x: Value, source: Value, dim: int, start: Size, end: Size, step: Size
) -> Value:
    shape = list(x.shape)
    if all(isinstance(size, int | None) for size in (shape[x.axis(dim)], start, end, step)):
        shape[dim] = len(range(shape[dim])[start:end:step])
    elif source.rank == x.rank:
        shape[dim] = source.shape[dim]
    _need_shape(source, shape)
    return _written(cx, x, along(x.axis(dim), slice_of(cx, start, end, step)), converted(source, cx.dtype))


@rule("select_scatter")
def _select_scatter(cx: Context, x: Value, source: Value, dim: int, index: Size) -> Value:
    _need_shape(source, [size for axis, size in enumerate(x.shape) if axis != x.axis(dim)])
    return _written(cx, x, along(x.axis(dim), position(cx, index)), converted(source, cx.dtype))
