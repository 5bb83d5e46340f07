"""Operators that move items or make constants."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import torch

from tilewright.torch.compiler.rules.pointwise import converted
from tilewright.torch.compiler.rules.table import rule
from tilewright.torch.compiler.writer import (
    Size,
    Value,
    Writer,
    computed_in,
    in_parentheses,
    need,
    shape_of,
    spell,
)

_END = 2**62  # a bound from here on means that there is none


def along(axis: int, subscript: str) -> str:
    return f"[{':, ' * axis}{subscript}]"


def slice_of(w: Writer, start: Size, end: Size, step: Size = 1) -> str:
    need(isinstance(step, int), "a slice's step is dynamic")

    def bound(size: Size) -> str:
        # Only a constant wraps in the language.
        need(isinstance(size, int) or size.is_nonnegative, "a slice's bound may be negative")
        return w.size(size)

    is_open = end is None or (isinstance(end, int) and end >= _END)
    return f"{bound(start) if start else ''}:{'' if is_open else bound(end)}{f':{step}' * (step != 1)}"


def reshaped(w: Writer, x: Value, shape: Sequence[Size]) -> Value:
    source = x.unflattened or x
    for same in (source, x):
        if same.shape == tuple(shape):
            return same
    return replace(source.moved(f"{source}.reshape({w.sizes(shape)})", shape), unflattened=source)


@rule("view _unsafe_view reshape unsqueeze squeeze squeeze.dim squeeze.dims alias detach", free=True)
def _reshape(w: Writer, x: Value, *_how: object) -> Value:
    return reshaped(w, x, w.shape)


@rule("expand", free=True)
def _expand(w: Writer, x: Value, *_how: object) -> Value:
    return x if x.shape == w.shape else x.moved(f"tw.broadcast_to({x}, {w.sizes(w.shape)})", w.shape)


@rule("permute", free=True)
def _permute(w: Writer, x: Value, dims: Sequence[int]) -> Value:
    order = [x.axis(dim) for dim in dims]
    if order == sorted(order):
        return x
    return x.moved(f"{x}.T" if x.rank == 2 else f"{x}.transpose{in_parentheses(order)}", w.shape)


@rule("transpose.int t", free=True)
def _transpose(w: Writer, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(w, x, order)


@rule("slice.Tensor", free=True)
def _slice(w: Writer, x: Value, dim: int, start: Size, end: Size, step: Size) -> Value:
    if x.shape == w.shape:
        return x
    return _part(w, x, x.axis(dim), slice_of(w, start, end, step), w.shape)


def _part(w: Writer, x: Value, axis: int, subscript: str, shape: Sequence[Size]) -> Value:
    """Our slice of a dynamic axis is dynamic, where PyTorch may know its size, and broadcast it."""
    is_pinned = isinstance(shape[axis], int) and not isinstance(x.shape[axis], int)
    return x.moved(f"{x}{along(axis, subscript)}" + f".reshape({w.sizes(shape)})" * is_pinned, shape)


def position(w: Writer, index: Size) -> str:
    need(isinstance(index, int) or index.is_nonnegative, "an index may be negative")
    return w.size(index)


@rule("select.int", free=True)
def _select(w: Writer, x: Value, dim: int, index: Size) -> Value:
    return x.moved(f"{x}{along(x.axis(dim), position(w, index))}", w.shape)


@rule("split.Tensor split_with_sizes", free=True)
def _split(w: Writer, x: Value, _sizes: object, dim: int) -> list[Value]:
    shapes = [shape_of(part) for part in w.result]
    ends = list(accumulate(shape[dim] for shape in shapes))
    return [
        _part(w, x, x.axis(dim), f"{w.size(end - shape[dim])}:{w.size(end)}", shape)
        for shape, end in zip(shapes, ends, strict=True)
    ]


@rule("unbind.int", free=True)
def _unbind(w: Writer, x: Value, dim: int) -> list[Value]:
    return [x.moved(f"{x}{along(x.axis(dim), str(i))}", shape_of(part)) for i, part in enumerate(w.result)]


@rule("flip")
def _flip(w: Writer, x: Value, dims: Sequence[int]) -> Value:
    axes = {x.axis(dim) for dim in dims}
    return (
        x.moved(f"{x}[{', '.join('::-1' if axis in axes else ':' for axis in range(x.rank))}]", x.shape)
        if axes
        else x
    )


@rule("cat")
def _concatenate(w: Writer, parts: Sequence[Value], dim: int, function: str = "concatenate") -> Value:
    parts = [converted(part, w.dtype) for part in parts if 0 not in part.shape]
    wide = any(part.wide for part in parts)
    codes = (part.to(w.dtype) if wide else part.code for part in parts)
    return Value(f"tw.{function}([{', '.join(codes)}], axis={dim})", w.shape, w.dtype, wide)


@rule("stack")
def _stack(w: Writer, parts: Sequence[Value], dim: int) -> Value:
    return _concatenate(w, parts, dim, "stack")


@rule("repeat")
def _repeat(w: Writer, x: Value, repeats: Sequence[Size]) -> Value:
    pairs = list(zip(repeats, (1,) * (len(repeats) - x.rank) + x.shape, strict=True))
    wanted = [
        (size, is_own)
        for pair in pairs
        for size, is_own in zip(pair, (False, True), strict=True)
        if size != 1
    ]
    need(len(wanted) <= 6, "it takes more than six axes")
    spread = f"{x}.reshape({w.sizes([size if is_own else 1 for size, is_own in wanted])})"
    return x.moved(
        f"tw.broadcast_to({spread}, {w.sizes([size for size, _ in wanted])}).reshape({w.sizes(w.shape)})",
        w.shape,
    )


def filled(w: Writer, shape: Sequence[Size], value: object) -> Value:
    need(isinstance(value, int | float) or w.dtype != torch.bool, "a size becomes a bool")
    return Value(
        f"tw.full({w.sizes(shape)}, {w.operand(value, w.dtype)}, {spell(w.dtype)})", tuple(shape), w.dtype
    )


@rule("constant_pad_nd")
def _pad(w: Writer, x: Value, pads: Sequence[Size], value: object) -> Value:
    x = x.rounded()
    for axis, before, after in zip(reversed(range(x.rank)), pads[::2], pads[1::2], strict=False):
        need(
            all(isinstance(pad, int) and pad >= 0 for pad in (before, after)),
            "padding is dynamic or negative",
        )
        shapes = [
            (*x.shape[:axis], size, *x.shape[axis + 1 :])
            for size in (before, after, before + x.shape[axis] + after)
        ]
        parts = (
            [filled(w, shapes[0], value)] * (before > 0) + [x] + [filled(w, shapes[1], value)] * (after > 0)
        )
        if len(parts) > 1:
            x = w.name(
                "padded", x.moved(f"tw.concatenate([{', '.join(map(str, parts))}], axis={axis})", shapes[2])
            )
    return x


@rule("full full_like fill.Scalar", free=True)
def _full(w: Writer, _like: object, value: object, *_options: object) -> Value:
    return filled(w, w.shape, value)


@rule("new_full", free=True)
def _new_full(w: Writer, _like: object, _shape: object, value: object, *_options: object) -> Value:
    return filled(w, w.shape, value)


@rule("scalar_tensor", free=True)
def _scalar(w: Writer, value: object, *_options: object) -> Value:
    return filled(w, (), value)


@rule("zeros zeros_like new_zeros", free=True)
def _zeros(w: Writer, *_options: object) -> Value:
    return filled(w, w.shape, 0)


@rule("ones ones_like new_ones", free=True)
def _ones(w: Writer, *_options: object) -> Value:
    return filled(w, w.shape, 1)


def _steps(w: Writer, start: object, step: object) -> Value:
    exact = torch.float64 if isinstance(start, float) or isinstance(step, float) else torch.int64
    need(w.dtype.is_floating_point or exact == torch.int64, "it counts in fractions")
    code = f"tw.arange({w.size(w.shape[0])})"
    if (start, step) != (0, 1):
        code = f"({code}.astype({spell(exact)}) * {w.operand(step, exact)} + {w.operand(start, exact)})"
        return converted(Value(code, w.shape, exact), w.dtype)
    return converted(Value(code, w.shape, torch.int64), w.dtype)


@rule("arange", free=True)
def _arange(w: Writer, *_options: object) -> Value:
    return _steps(w, 0, 1)


@rule("arange.start", free=True)
def _arange_from(w: Writer, start: object, *_options: object) -> Value:
    return _steps(w, start, 1)


@rule("arange.start_step", free=True)
def _arange_by(w: Writer, start: object, _end: object, step: object, *_options: object) -> Value:
    return _steps(w, start, step)


def _triangle(w: Writer, x: Value, diagonal: Size, comparison: str) -> str:
    rows, columns = (f"tw.arange({w.size(size)})" for size in x.shape[-2:])
    zero = w.operand(0, computed_in(w.dtype))
    return f"tw.where({columns} {comparison} {rows}[:, None] + {w.size(diagonal)}, {x.to(w.dtype)}, {zero})"


@rule("tril")
def _lower(w: Writer, x: Value, diagonal: Size) -> str:
    return _triangle(w, x, diagonal, "<=")


@rule("triu")
def _upper(w: Writer, x: Value, diagonal: Size) -> str:
    return _triangle(w, x, diagonal, ">=")
