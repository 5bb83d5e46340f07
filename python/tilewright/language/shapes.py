"""Operations that move elements without changing them."""

from collections.abc import Sequence
from typing import TypeAlias

from tilewright import _core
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
