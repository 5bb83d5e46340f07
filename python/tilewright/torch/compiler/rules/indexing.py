"""Gathers and scatters. In a functional graph, a scatter writes into a copy."""

from collections.abc import Sequence
from functools import partial

import torch

from tilewright.torch.compiler.rules.pointwise import converted, promoted
from tilewright.torch.compiler.rules.table import rule
from tilewright.torch.compiler.rules.views import along, filled, position, slice_of
from tilewright.torch.compiler.writer import Size, Value, Writer, need


@rule("embedding")
def _embedding(w: Writer, table: Value, indices: Value, *_training: object) -> Value:
    return table.moved(f"{table}[{indices}]", w.shape)


@rule("index_select")
def _index_select(w: Writer, x: Value, dim: int, indices: Value) -> Value:
    return x.moved(f"tw.take({x}, {indices}{'[None]' * (indices.rank == 0)}, axis={x.axis(dim)})", w.shape)


def _corner(w: Writer, x: Value, shape: Sequence[Size], but: int | None = None) -> str:
    """The part of `x` that an index of this shape covers."""
    need(x.rank == len(shape), "its index is a scalar")
    ends = ["" if axis == but or size == x.shape[axis] else w.size(size) for axis, size in enumerate(shape)]
    return f"{x}[{', '.join(f':{end}' for end in ends)}]" if any(ends) else x.code


@rule("gather")
def _gather(w: Writer, x: Value, dim: int, indices: Value, _sparse: bool) -> Value:
    axis = x.axis(dim)
    return x.moved(
        f"tw.take_along_axis({_corner(w, x, indices.shape, axis)}, {indices}, axis={axis})", w.shape
    )


def _subscripts(w: Writer, x: Value, indices: Sequence[Value | None]) -> str:
    """A negative index wraps here, which in the language it does not."""
    need(
        all(index is None or index.dtype in (torch.int32, torch.int64) for index in indices),
        "its index is a mask",
    )

    def subscript(index: Value, size: Size) -> str:
        return index.code if index.limits[0] >= 0 else w.let("index", f"torch_index({index}, {w.size(size)})")

    return ", ".join(
        subscript(index, size) if index else ":" for index, size in zip(indices, x.shape, strict=False)
    )


@rule("index.Tensor _unsafe_index.Tensor")
def _index(w: Writer, x: Value, indices: Sequence[Value | None]) -> Value:
    return x.moved(f"{x}[{_subscripts(w, x, indices)}]", w.shape)


def _written(w: Writer, x: Value, subscripts: str, values: object, accumulate: bool = False) -> Value:
    need(not accumulate or w.dtype != torch.bool, "it adds bools")
    copy = x if w.in_place else w.name("updated", Value(f"{x.rounded()}.copy()", x.shape, x.dtype))
    if accumulate:
        w.update(copy.code, f"tw.add_at({copy}, ({subscripts.replace(':', 'slice(None)')},), {values})")
    else:
        w.update(copy.code, f"{copy}[{subscripts}] = {values}")
    return copy


@rule("index_put _unsafe_index_put")
def _index_put(
    w: Writer, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    return _written(w, x, _subscripts(w, x, indices), values, accumulate)


def _scatter(accumulate: bool, w: Writer, x: Value, dim: int, indices: Value, source: object) -> Value:
    need(x.rank == indices.rank, "its index is a scalar")
    subscripts = [
        indices.code
        if axis == x.axis(dim)
        else f"tw.arange({w.size(size)})" + f"[:{', None' * (x.rank - 1 - axis)}]" * (axis < x.rank - 1)
        for axis, size in enumerate(indices.shape)
    ]
    values = _corner(w, source, indices.shape) if isinstance(source, Value) else filled(w, (), source)
    need(x.rank > 0, "it has an axis of a scalar")
    return _written(w, x, ", ".join(subscripts), values, accumulate)


rule("scatter.src scatter.value")(partial(_scatter, False))
rule("scatter_add")(partial(_scatter, True))


@rule("index_copy")
def _index_copy(w: Writer, x: Value, dim: int, indices: Value, source: Value) -> Value:
    need(indices.rank == 1, "its index is a scalar")
    return _written(w, x, along(x.axis(dim), indices.code), source)


@rule("index_add")
def _index_add(w: Writer, x: Value, dim: int, indices: Value, source: Value, alpha: object) -> Value:
    need(indices.rank == 1, "its index is a scalar")
    values = source if alpha == 1 else f"{source.to(w.dtype)} * {w.operand(promoted(w, alpha), w.dtype)}"
    return _written(w, x, along(x.axis(dim), indices.code), values, accumulate=True)


def _need_shape(source: Value, shape: Sequence[Size]) -> None:
    """A store would broadcast it, where PyTorch raises."""
    pairs = zip(source.shape, shape, strict=False)
    fits = source.rank == len(shape) and all(
        a == b or (a != 1 and not isinstance(a + b, int)) for a, b in pairs
    )
    need(fits, "its source has another shape")


@rule("slice_scatter")
def _slice_scatter(w: Writer, x: Value, source: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    shape = list(x.shape)
    if all(isinstance(size, int | None) for size in (shape[x.axis(dim)], start, end, step)):
        shape[dim] = len(range(shape[dim])[start:end:step])
    elif source.rank == x.rank:
        shape[dim] = source.shape[dim]
    _need_shape(source, shape)
    return _written(w, x, along(x.axis(dim), slice_of(w, start, end, step)), converted(source, w.dtype))


@rule("select_scatter")
def _select_scatter(w: Writer, x: Value, source: Value, dim: int, index: Size) -> Value:
    _need_shape(source, [size for axis, size in enumerate(x.shape) if axis != x.axis(dim)])
    return _written(w, x, along(x.axis(dim), position(w, index)), converted(source, w.dtype))
