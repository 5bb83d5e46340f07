"""Operations that take positions from a tensor.

A position outside the axis raises IndexError when the kernel runs. Negative ones do not wrap.
"""

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.operands import Operand, describe, optional_value, value
from tilewright.language.shapes import Size
from tilewright.language.tensor import Tensor, as_tensor
from tilewright.language.tracing import may_raise


def _positions(indices: Operand) -> _core.Value:
    may_raise(IndexError)
    return value(indices)


def take(x: Operand, /, indices: Operand, axis: int | None = 0, *, fill: Operand | None = None) -> Tensor:
    """The items at `indices` along an axis. With `fill`, an index of -1 gives that, and reads nothing."""
    return Tensor(
        _core.take(value(x), _positions(indices), operands.optional_axis(axis), optional_value(fill))
    )


def take_along_axis(x: Operand, /, indices: Operand, axis: int | None = -1) -> Tensor:
    """For each row along the axis, the items at the same row of `indices`, which has x's rank."""
    return Tensor(_core.take_along_axis(value(x), _positions(indices), operands.optional_axis(axis)))


def put(x: Tensor, /, indices: Operand, values: Operand, axis: int = 0) -> None:
    """Write `values` at `indices` along an axis. An index of -1 is skipped, and the last duplicate wins."""
    _core.put(value(x), _positions(indices), value(values), operands.axis(axis))


def add_at(x: Tensor, /, indices: object, values: Operand) -> None:
    """`x[indices] += values`, except that duplicates accumulate, in the order of the indices."""
    _core.add_at(value(x), as_tensor(x)._subscripts(indices), value(values))


def bincount(x: Operand, /, weights: Operand | None = None, *, minlength: Size) -> Tensor:
    """How often each of 0 ... minlength - 1 occurs in x, or the sum of its weights. No other value may."""
    return Tensor(
        _core.bincount(_positions(x), operands.index(minlength, "minlength"), optional_value(weights))
    )


def searchsorted(a: Operand, v: Operand, /, side: str = "left") -> Tensor:
    """The int32 positions at which to insert the items of v into the ascending vector a.

    If a has more axes, v has as many, and each row of a is searched for the same row of v.
    """
    if not isinstance(side, str):
        raise CompileError(f"searchsorted: side must be 'left' or 'right', not {describe(side)}")
    return Tensor(_core.searchsorted(value(a), value(v), side))
