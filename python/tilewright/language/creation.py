"""New tensors."""

from collections.abc import Sequence

from tilewright import _core
from tilewright.language import operands
from tilewright.language.dtypes import as_dtype, as_optional_dtype, float32
from tilewright.language.operands import Operand, value
from tilewright.language.shapes import Shape, stack
from tilewright.language.tensor import Tensor, as_tensor
from tilewright.language.tracing import here

_LONGEST_ARRAY = 1024


def full(shape: Shape, fill_value: Operand, dtype: object = None) -> Tensor:
    """A tensor filled with one value. By default it has that value's type: float32 for a Python float."""
    return Tensor(here().full(operands.shape(shape), value(fill_value), as_optional_dtype(dtype)))


def array(items: Sequence[float], dtype: object = None) -> Tensor:
    """A vector of constants, such as a table to look codes up in: int64, or float32 if any is a float."""
    if not isinstance(items, Sequence) or not 0 < len(items) <= _LONGEST_ARRAY:
        raise _core.CompileError(
            f"array takes a list or tuple of 1 to {_LONGEST_ARRAY} numbers: pass more as an argument"
        )
    if dtype is None:
        return stack(items)
    return stack([full((), item, dtype) for item in items])


def empty(shape: Shape, dtype: object = None) -> Tensor:
    """Scratch, by default float32. An element must be written before it is read."""
    sizes = operands.shape(shape)
    return Tensor(here().empty(sizes, float32 if dtype is None else as_dtype(dtype)))


def zeros(shape: Shape, dtype: object = None) -> Tensor:
    """A tensor of zeros, by default float32."""
    return full(shape, 0.0, dtype)


def ones(shape: Shape, dtype: object = None) -> Tensor:
    """A tensor of ones, by default float32."""
    return full(shape, 1.0, dtype)


def full_like(x: Operand, /, fill_value: Operand, dtype: object = None) -> Tensor:
    """One value in the shape of x, and by default in its type."""
    return Tensor(_core.full_like(value(x), value(fill_value), as_optional_dtype(dtype)))


def empty_like(x: Operand, /, dtype: object = None) -> Tensor:
    """Scratch in the shape of x, and by default in its type."""
    like = as_tensor(x)
    return empty(like.shape, like.dtype if dtype is None else dtype)


def zeros_like(x: Operand, /, dtype: object = None) -> Tensor:
    """Zeros in the shape of x, and by default in its type."""
    return full_like(x, 0, dtype)


def ones_like(x: Operand, /, dtype: object = None) -> Tensor:
    """Ones in the shape of x, and by default in its type."""
    return full_like(x, 1, dtype)


def arange(start: Operand, /, stop: Operand | None = None, step: Operand = 1, dtype: object = None) -> Tensor:
    """The numbers of `range`: int64, or float32 if any argument is a float. Integer bounds may be dynamic."""
    if stop is None:
        start, stop = 0, start
    return Tensor(here().arange(value(start), value(stop), value(step), as_optional_dtype(dtype)))
