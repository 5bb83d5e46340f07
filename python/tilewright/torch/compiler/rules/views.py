"""Operators that move items or make constants."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import torch

from tilewright.torch.compiler.rules.pointwise import converted
from tilewright.torch.compiler.rules.table import rule
from tilewright.torch.compiler.writer import (
    NATURAL,
    Size,
    Value,
    Writer,
    computed_in,
    in_parentheses,
    is_float,
    need,
    shape_of,
    spell,
)

_END = 2**62  # a bound from here on means that there is none
_CONSTANTS = dict.fromkeys(("0", "0.0", "False"), "zeros") | dict.fromkeys(("1", "1.0", "True"), "ones")


def along(axis: int, subscript: str) -> str:
    return f"{':, ' * axis}{subscript}"


def _subscripted(x: Value, base: str, items: Sequence[str], shape: Sequence[Size]) -> Value:
    """`items` has one for every axis of `base`."""
    taken = [place for place, item in enumerate(items) if item != ":"]
    if not taken:
        return x.moved(base, shape)
    is_at_end = taken[0] > 1 and taken[0] > len(items) - taken[-1]
    short = ["...", *items[taken[0] :]] if is_at_end else items[: taken[-1] + 1]
    return replace(x.moved(f"{base}[{', '.join(short)}]", shape), subscripted=(base, tuple(items)))


def _places(items: Sequence[str]) -> list[int]:
    """Those of the items that give an axis."""
    return [place for place, item in enumerate(items) if ":" in item or item == "None"]


def _indexed(x: Value, subscripts: Mapping[int, str], shape: Sequence[Size]) -> Value:
    base, items = x.subscripted or (x.code, (":",) * x.rank)
    if any(
        (items[_places(items)[axis]], new) not in ((":", new), ("None", "0"))
        for axis, new in subscripts.items()
    ):
        base, items = x.code, (":",) * x.rank
    changes = {_places(items)[axis]: subscript for axis, subscript in subscripts.items()}
    joined = [
        changes.get(at, item) for at, item in enumerate(items) if not (item == "None" and at in changes)
    ]
    return _subscripted(x, base, joined, shape)


def _ones_added(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of size 1 that make one shape into the other, if any do."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if axis - len(added) == len(short) or short[axis - len(added)] != size:
            added.append(axis)
    return added if len(long) - len(added) == len(short) and all(long[a] == 1 for a in added) else None


def slice_of(w: Writer, start: Size, end: Size, step: Size = 1) -> str:
    need(isinstance(step, int), "a slice's step is dynamic")

    def bound(size: Size) -> str:
        # Only a constant wraps in the language.
        need(isinstance(size, int) or w.is_nonnegative(size), "a slice's bound may be negative")
        return w.size(size)

    is_open = end is None or (isinstance(end, int) and end >= _END)
    return f"{bound(start) if start else ''}:{'' if is_open else bound(end)}{f':{step}' * (step != 1)}"


def reshaped(w: Writer, x: Value, shape: Sequence[Size]) -> Value:
    source = x.unflattened or x
    for same in (source, x):
        if same.shape == tuple(shape):
            return same
    if added := _ones_added(source.shape, shape):
        base, items = source.subscripted or (source.code, (":",) * source.rank)
        for axis in added:
            place = [*_places(items), len(items)][axis]
            items = (*items[:place], "None", *items[place:])
        result = _subscripted(source, base, items, shape)
    elif removed := _ones_added(shape, source.shape):
        result = _indexed(source, dict.fromkeys(removed, "0"), shape)
    else:
        result = source.moved(w.reshape(source, shape), shape)
    return replace(result, unflattened=source)


@rule("view _unsafe_view reshape unsqueeze squeeze squeeze.dim squeeze.dims alias detach", free=True)
def _reshape(w: Writer, x: Value, *_how: object) -> Value:
    return reshaped(w, x, w.shape)


@rule("expand", free=True)
def _expand(w: Writer, x: Value, *_how: object) -> Value:
    if x.shape == w.shape:
        return x
    return replace(x.moved(f"tw.broadcast_to({x}, {w.sizes(w.shape)})", w.shape), unexpanded=x)


@rule("permute", free=True)
def _permute(w: Writer, x: Value, dims: Sequence[int]) -> Value:
    order = [x.axis(dim) for dim in dims]
    if order == sorted(order):
        return x
    moving = [axis for axis in range(x.rank) if order[axis] != axis]
    if moving == [x.rank - 2, x.rank - 1]:
        return x.moved(f"{x}.T" if x.rank == 2 else f"{x}.mT", w.shape)
    method, axes = ("swapaxes", moving) if len(moving) == 2 else ("transpose", order)
    return x.moved(f"{x}.{method}{in_parentheses(axes)}", w.shape)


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
    part = _indexed(x, {axis: subscript}, shape)
    return x.moved(w.reshape(part, shape), shape) if is_pinned else part


def position(w: Writer, index: Size) -> str:
    need(isinstance(index, int) or w.is_nonnegative(index), "an index may be negative")
    return w.size(index)


@rule("select.int", free=True)
def _select(w: Writer, x: Value, dim: int, index: Size) -> Value:
    return _indexed(x, {x.axis(dim): position(w, index)}, w.shape)


@rule("split.Tensor split_with_sizes", free=True)
def _split(w: Writer, x: Value, _sizes: object, dim: int) -> list[Value]:
    def bounds(start: Size, end: Size) -> str:
        return f"{w.size(start) if start != 0 else ''}:{w.size(end) if end != x.shape[dim] else ''}"

    shapes = [shape_of(part) for part in w.result]
    ends = list(accumulate(shape[dim] for shape in shapes))
    return [
        _part(w, x, x.axis(dim), bounds(end - shape[dim], end), shape)
        for shape, end in zip(shapes, ends, strict=True)
    ]


@rule("unbind.int", free=True)
def _unbind(w: Writer, x: Value, dim: int) -> list[Value]:
    return [_indexed(x, {x.axis(dim): str(i)}, shape_of(part)) for i, part in enumerate(w.result)]


@rule("flip")
def _flip(w: Writer, x: Value, dims: Sequence[int]) -> Value:
    return _indexed(x, {x.axis(dim): "::-1" for dim in dims}, x.shape)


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
    spread = w.reshape(x, [size if is_own else 1 for size, is_own in wanted])
    return x.moved(
        w.reshape(f"tw.broadcast_to({spread}, {w.sizes([size for size, _ in wanted])})", w.shape), w.shape
    )


@rule("repeat_interleave.self_int")
def _repeat_each(w: Writer, x: Value, repeats: Size, dim: int | None, _size: object) -> Value:
    return x.moved(f"{x}.repeat({w.size(repeats)}, axis={dim})", w.shape)


def filled(w: Writer, shape: Sequence[Size], value: object) -> Value:
    need(isinstance(value, int | float) or w.dtype != torch.bool, "a size becomes a bool")
    item = w.operand(value, w.dtype)
    if function := _CONSTANTS.get(item):
        code = f"tw.{function}({w.sizes(shape)}{f', {spell(w.dtype)}' * (w.dtype != torch.float32)})"
    else:
        code = f"tw.full({w.sizes(shape)}, {item}, {spell(w.dtype)})"
    result = Value(code, tuple(shape), w.dtype)
    return replace(result, limits=(float(function == "ones"),) * 2) if function else result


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
            code = f"tw.concatenate([{', '.join(map(str, parts))}], axis={axis})"
            x = w.name("padded", Value(code, shapes[2], x.dtype))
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


def _steps(w: Writer, start: Size, step: object) -> Value:
    exact = torch.float64 if is_float(start) or is_float(step) else torch.int64
    need(w.dtype.is_floating_point or exact == torch.int64, "it counts in fractions")
    need(w.dtype != torch.bool, "it counts in bools")
    code = f"tw.arange({w.size(w.shape[0])})"
    if (start, step) == (0, 1):
        return converted(Value(code, w.shape, torch.int64, limits=NATURAL), w.dtype)
    if step == 1 and exact == torch.int64:
        code = f"tw.arange({w.size(start)}, {w.size(start + w.shape[0])})"
        return converted(Value(code, w.shape, exact), w.dtype)
    code += ".astype(tw.float64)" * (exact == torch.float64)
    code += f" * {w.operand(step, exact)}" * (step != 1) + f" + {w.operand(start, exact)}" * (start != 0)
    return converted(Value(f"({code})", w.shape, exact), w.dtype)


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
    is_kept = f"{columns} {comparison} {rows}[:, None]" + f" + {w.size(diagonal)}" * (diagonal != 0)
    if x.dtype == torch.bool:
        return is_kept if x.rank == 2 and x.limits == (1, 1) else f"({is_kept}) & {x}"
    return f"tw.where({is_kept}, {x.to(w.dtype)}, {zero})"


@rule("tril")
def _lower(w: Writer, x: Value, diagonal: Size) -> str:
    return _triangle(w, x, diagonal, "<=")


@rule("triu")
def _upper(w: Writer, x: Value, diagonal: Size) -> str:
    return _triangle(w, x, diagonal, ">=")
