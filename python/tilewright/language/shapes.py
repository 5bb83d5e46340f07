"""Operations that move elements without changing them, and may fill the gaps."""

from collections.abc import Sequence
from itertools import product
from typing import Any, TypeAlias

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.operands import Axes, Operand, value
from tilewright.language.tensor import Int, Tensor, as_tensor

Size: TypeAlias = int | Int | Tensor
Shape: TypeAlias = Size | Sequence[Size]


def reshape(x: Operand, /, shape: Shape) -> Tensor:
    """A read-only view of the elements, in row-major order, in another shape. One size may be -1."""
    return as_tensor(x).reshape(shape)


def broadcast_to(x: Operand, /, shape: Shape) -> Tensor:
    """A read-only view that repeats x along new leading axes, and along its axes of static size 1."""
    return Tensor(_core.broadcast_to(value(x), operands.shape(shape)))


def transpose(x: Operand, /, axes: Axes = None) -> Tensor:
    """A view with the axes in the given order, or else reversed."""
    return as_tensor(x).transpose(axes)


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    return as_tensor(x).swapaxes(axis1, axis2)


def squeeze(x: Operand, /, axis: Axes = None) -> Tensor:
    """A view without the given axes of size 1, or without all of them."""
    return as_tensor(x).squeeze(axis)


def expand_dims(x: Operand, /, axis: Axes) -> Tensor:
    """A view with new axes of size 1 at the given positions."""
    return Tensor(_core.expand_dims(value(x), operands.axes(axis)))


def split(x: Operand, /, indices_or_sections: int | Sequence[Size], axis: int = 0) -> list[Tensor]:
    """Views of a number of equal parts, or of the parts between the given indices."""
    cuts = (
        operands.shape(indices_or_sections)
        if isinstance(indices_or_sections, Sequence)
        else operands.integer(indices_or_sections, "the number of sections")
    )
    return [Tensor(part) for part in _core.split(value(x), cuts, operands.axis(axis))]


def concatenate(parts: Sequence[Operand], /, axis: int | None = 0) -> Tensor:
    """The parts joined along an axis, or flattened and joined."""
    return Tensor(_core.concatenate(operands.values(parts), operands.optional_axis(axis)))


def stack(parts: Sequence[Operand], /, axis: int = 0) -> Tensor:
    """The parts, all of one shape, joined along a new axis."""
    return Tensor(_core.stack(operands.values(parts), operands.axis(axis)))


def repeat(x: Operand, /, repeats: Size, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row, along an axis or in the flattened tensor."""
    return as_tensor(x).repeat(repeats, axis)


def sliding_window_view(
    x: Operand,
    /,
    window_shape: Shape,
    axis: Axes = None,
    *,
    step: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
) -> Tensor:
    """A read-only view of the windows along some axes, by default all. The positions in a window come last.

    Along one axis, item `k` of window `i` is `x[i * step + k * dilation]`. Each argument after `x` is one
    value for all the axes, or one for each. A convolution is an einsum over windows, and a pool a reduction.
    """
    windows = value(x)
    rank = as_tensor(x).ndim
    axes = list(range(rank)) if axis is None else [operands.axis(each) for each in operands.items(axis)]
    if any(not -rank <= each < rank for each in axes):
        raise CompileError(f"sliding_window_view: axis {axis} is out of range for {as_tensor(x)!r}")

    def for_each_axis(given: object, what: str) -> Sequence[Any]:
        items = operands.items(given)
        if len(items) not in (1, len(axes)):
            raise CompileError(f"sliding_window_view: {what} has {len(items)} items for {len(axes)} axes")
        return [*items] * (len(axes) if len(items) == 1 else 1)

    if axis is None and len(operands.items(window_shape)) != rank:
        raise CompileError(f"sliding_window_view: give axis=, or a window for each axis of {as_tensor(x)!r}")
    sizes = operands.shape(for_each_axis(window_shape, "window_shape"))
    steps = [operands.integer(each, "a step") for each in for_each_axis(step, "step")]
    gaps = [operands.integer(each, "a dilation") for each in for_each_axis(dilation, "dilation")]
    for along, size, stride, gap in zip(axes, sizes, steps, gaps, strict=True):
        windows = _core.sliding_window_view(windows, size, along % rank, stride, gap)
    return Tensor(windows)


def _for_each_end(given: Any, x: Tensor, what: str) -> list[list[Any]]:
    """A number, a pair or a pair for each axis, broadcast to the last of those."""
    is_nested = isinstance(given, tuple | list) and any(isinstance(row, tuple | list) for row in given)
    rows = [list(operands.items(row)) for row in (given if is_nested else [given])]
    if len(rows) not in (1, x.ndim) or any(len(row) not in (1, 2) for row in rows):
        raise CompileError(
            f"pad: {what} must be a number, one (before, after), or one of those for each axis of {x!r} "
            f"from the first, not {given!r}"
        )
    return [[row[0], row[-1]] for row in rows] * (x.ndim if len(rows) == 1 else 1)


def pad(
    x: Operand,
    /,
    pad_width: Shape | Sequence[Sequence[Size]],
    mode: str = "constant",
    *,
    constant_values: Operand | Sequence[Operand] | Sequence[Sequence[Operand]] | None = None,
) -> Tensor:
    """x with more items at the ends of its axes. They are constants, by default 0, or else items of x.

    `pad_width` and `constant_values` are each a number, one (before, after) for all axes, or one for each.
    Before a b c, "edge" puts a a, "reflect" c b, "symmetric" b a, and "wrap" b c.
    """
    x = as_tensor(x)
    if not isinstance(mode, str):
        raise CompileError(
            f"pad: mode must be a string, not {operands.describe(mode)}; is it constant_values=?"
        )
    if constant_values is not None and mode != "constant":
        raise CompileError(f"pad: constant_values goes with the mode 'constant', not {mode!r}")
    widths = _for_each_end(pad_width, x, "pad_width")
    fills = _for_each_end(0 if constant_values is None else constant_values, x, "constant_values")
    axes = [
        _core.Padding(before, after, value(first), value(last))
        for (before, after), (first, last) in zip(map(operands.shape, widths), fills, strict=True)
    ]
    return Tensor(_core.pad(value(x), axes, mode))


def roll(x: Operand, /, shift: Shape, axis: Axes = None) -> Tensor:
    """Each item `shift` places further along an axis, or in the flattened tensor. The last become the first.

    Either argument may be a tuple, for several axes.
    """
    shifts = [operands.index(each, "a shift") for each in operands.items(shift)]
    axes = [operands.optional_axis(each) for each in operands.items(axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise CompileError(f"roll: it has {len(shifts)} shifts for {len(axes)} axes")
    rolled = value(x)
    for count, along in zip(shifts, axes, strict=True) if len(shifts) == len(axes) else product(shifts, axes):
        rolled = _core.roll(rolled, count, along)
    return Tensor(rolled if shifts and axes else _core.copy(rolled))


def tril(x: Operand, /, k: Size = 0) -> Tensor:
    """x[..., i, j] where j <= i + k, and 0 or False elsewhere."""
    return Tensor(_core.tril(value(x), operands.index(k, "k")))


def triu(x: Operand, /, k: Size = 0) -> Tensor:
    """x[..., i, j] where j >= i + k, and 0 or False elsewhere."""
    return Tensor(_core.triu(value(x), operands.index(k, "k")))
