"""Operations along axes: reductions, scans, selection and contractions.

`axis` is one axis, a tuple of them, or None for all. An item where `where` is false is absent,
whatever it holds.
"""

from typing import NamedTuple

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.operands import Axes, Operand, optional_value, value
from tilewright.language.tensor import Tensor, as_tensor, reduce


def sum(x: Operand, /, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
    """The sum, which is int64 for integers and bool."""
    return reduce(_core.sum, x, axis, keepdims, where)


def mean(x: Operand, /, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
    """The mean of the items that are present."""
    return reduce(_core.mean, x, axis, keepdims, where)


def prod(x: Operand, /, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
    """The product, which is int64 for integers and bool."""
    return reduce(_core.prod, x, axis, keepdims, where)


def var(
    x: Operand, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, where: Operand | None = None
) -> Tensor:
    """sum((x - mean(x)) ** 2) / (n - ddof), of the n items that are present."""
    return as_tensor(x).var(axis, ddof=ddof, keepdims=keepdims, where=where)


def std(
    x: Operand, /, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False, where: Operand | None = None
) -> Tensor:
    """The square root of `var`."""
    return as_tensor(x).std(axis, ddof=ddof, keepdims=keepdims, where=where)


def max(x: Operand, /, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
    """The greatest item, or NaN if there is one. If all are excluded, the type's lowest value."""
    return reduce(_core.max, x, axis, keepdims, where)


def min(x: Operand, /, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None) -> Tensor:
    """The least item, or NaN if there is one. If all are excluded, the type's highest value."""
    return reduce(_core.min, x, axis, keepdims, where)


def argmax(
    x: Operand, /, axis: int | None = None, *, keepdims: bool = False, where: Operand | None = None
) -> Tensor:
    """The int32 index of the first greatest item, or of the first NaN. If all are excluded, -1."""
    return reduce(_core.argmax, x, axis, keepdims, where)


def argmin(
    x: Operand, /, axis: int | None = None, *, keepdims: bool = False, where: Operand | None = None
) -> Tensor:
    """The int32 index of the first least item, or of the first NaN. If all are excluded, -1."""
    return reduce(_core.argmin, x, axis, keepdims, where)


def logsumexp(
    x: Operand, /, axis: Axes = None, *, keepdims: bool = False, where: Operand | None = None
) -> Tensor:
    """log(sum(exp(x))), without overflow. If all items are excluded, -inf."""
    return reduce(_core.logsumexp, x, axis, keepdims, where)


def softmax(x: Operand, /, axis: Axes = -1, *, where: Operand | None = None) -> Tensor:
    """exp(x) / sum(exp(x)). Excluded items give 0, and so does a row that is all -inf."""
    return Tensor(_core.softmax(value(x), operands.axes(axis), optional_value(where)))


def log_softmax(x: Operand, /, axis: Axes = -1, *, where: Operand | None = None) -> Tensor:
    """log(softmax(x)), without underflow. Excluded items give -inf, and so does a row that is all -inf."""
    return Tensor(_core.log_softmax(value(x), operands.axes(axis), optional_value(where)))


def cumsum(x: Operand, /, axis: int | None = None) -> Tensor:
    """The running sum along an axis, or of the flattened tensor."""
    return as_tensor(x).cumsum(axis)


def cumprod(x: Operand, /, axis: int | None = None) -> Tensor:
    """The running product along an axis, or of the flattened tensor."""
    return as_tensor(x).cumprod(axis)


def cummax(x: Operand, /, axis: int | None = None) -> Tensor:
    """The greatest item so far along an axis, or in the flattened tensor. From a NaN on, it is NaN."""
    return Tensor(_core.cummax(value(x), operands.optional_axis(axis)))


def cummin(x: Operand, /, axis: int | None = None) -> Tensor:
    """The least item so far along an axis, or in the flattened tensor. From a NaN on, it is NaN."""
    return Tensor(_core.cummin(value(x), operands.optional_axis(axis)))


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(
    x: Operand,
    /,
    k: int,
    axis: int = -1,
    *,
    largest: bool = True,
    sorted: bool = True,
    where: Operand | None = None,
) -> TopK:
    """The k greatest items and their int32 indices: descending, ties to the lower index, NaN last.

    With `sorted=False`, the same items by ascending index. If there are fewer than k, the rest are -inf
    (or an integer type's minimum) and -1.

    With `largest=False`, the k least, ascending. NaN is still last, and the rest are the highest value.
    """
    count, along = operands.integer(k, "k"), operands.axis(axis)
    values, indices = _core.topk(value(x), count, along, bool(sorted), optional_value(where), bool(largest))
    return TopK(Tensor(values), Tensor(indices))


def sort(x: Operand, /, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    """The items in ascending or descending order. NaN is last in both."""
    return Tensor(_core.sort(value(x), operands.optional_axis(axis), bool(descending)))


def argsort(x: Operand, /, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    """The int32 indices that sort the items. Equal items keep their order."""
    return as_tensor(x).argsort(axis, descending=descending)


def matmul(a: Operand, b: Operand, /) -> Tensor:
    """`a @ b`, in float32; in int32 for int8, and in float64 for float64. Leading axes broadcast."""
    return as_tensor(a) @ b


def einsum(equation: str, /, *factors: Operand) -> Tensor:
    """A sum of products in Einstein's notation, such as "thd,sd->ths". Types are as for matmul."""
    if not isinstance(equation, str):
        raise CompileError(f"einsum: the equation must be a string, not {operands.describe(equation)}")
    return Tensor(_core.einsum(equation, operands.values(factors)))
