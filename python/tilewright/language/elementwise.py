"""Functions of each element. Operands broadcast, and Python numbers take the type that they meet."""

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language.operands import Operand, describe, value
from tilewright.language.tensor import Tensor, as_tensor

__all__ = ["bitcast", "clip", "gelu", "where"]


def gelu(x: Operand, /, approximate: str = "none") -> Tensor:
    """x * (1 + erf(x / sqrt(2))) / 2, or with `approximate="tanh"` the usual approximation."""
    if not isinstance(approximate, str):
        raise CompileError(f'gelu: approximate must be "none" or "tanh", not {describe(approximate)}')
    return Tensor(_core.gelu(value(x), approximate))


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """minimum(maximum(x, min), max). Either bound may be None."""
    return as_tensor(x).clip(min, max)


def where(condition: Operand, a: Operand, b: Operand, /) -> Tensor:
    """a where the condition holds, and b elsewhere."""
    return Tensor(_core.where(value(condition), value(a), value(b)))


def bitcast(x: Operand, /, dtype: object) -> Tensor:
    """The same bits as another type of the same size."""
    return as_tensor(x).bitcast(dtype)


# `make format` writes the rest of this file from include/tilewright/functions.def.

__all__ += [
    "abs",
    "arccos",
    "arcsin",
    "arctan",
    "arctan2",
    "ceil",
    "cos",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "relu",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softplus",
    "sqrt",
    "tan",
    "tanh",
]


def abs(x: Operand, /) -> Tensor:
    """The absolute value."""
    return Tensor(_core.functions.abs(value(x)))


def relu(x: Operand, /) -> Tensor:
    """maximum(x, 0)."""
    return Tensor(_core.functions.relu(value(x)))


def exp(x: Operand, /) -> Tensor:
    """e to the power x."""
    return Tensor(_core.functions.exp(value(x)))


def log(x: Operand, /) -> Tensor:
    """The natural logarithm."""
    return Tensor(_core.functions.log(value(x)))


def log1p(x: Operand, /) -> Tensor:
    """log(1 + x), accurate for small x."""
    return Tensor(_core.functions.log1p(value(x)))


def sqrt(x: Operand, /) -> Tensor:
    """The square root."""
    return Tensor(_core.functions.sqrt(value(x)))


def rsqrt(x: Operand, /) -> Tensor:
    """1 / sqrt(x)."""
    return Tensor(_core.functions.rsqrt(value(x)))


def tanh(x: Operand, /) -> Tensor:
    """The hyperbolic tangent."""
    return Tensor(_core.functions.tanh(value(x)))


def erf(x: Operand, /) -> Tensor:
    """The error function."""
    return Tensor(_core.functions.erf(value(x)))


def sin(x: Operand, /) -> Tensor:
    """The sine of an angle in radians."""
    return Tensor(_core.functions.sin(value(x)))


def cos(x: Operand, /) -> Tensor:
    """The cosine of an angle in radians."""
    return Tensor(_core.functions.cos(value(x)))


def floor(x: Operand, /) -> Tensor:
    """Round down. The result is still a float."""
    return Tensor(_core.functions.floor(value(x)))


def ceil(x: Operand, /) -> Tensor:
    """Round up. The result is still a float."""
    return Tensor(_core.functions.ceil(value(x)))


def round(x: Operand, /) -> Tensor:
    """Round to the nearest whole number, and halves to the even one."""
    return Tensor(_core.functions.round(value(x)))


def maximum(a: Operand, b: Operand, /) -> Tensor:
    """The greater of the two, or NaN if either is."""
    return Tensor(_core.functions.maximum(value(a), value(b)))


def minimum(a: Operand, b: Operand, /) -> Tensor:
    """The lesser of the two, or NaN if either is."""
    return Tensor(_core.functions.minimum(value(a), value(b)))


def isnan(x: Operand, /) -> Tensor:
    """Whether x is NaN."""
    return Tensor(_core.functions.isnan(value(x)))


def logical_not(x: Operand, /) -> Tensor:
    """Whether x is zero."""
    return Tensor(_core.functions.logical_not(value(x)))


def logical_and(a: Operand, b: Operand, /) -> Tensor:
    """Whether both are non-zero."""
    return Tensor(_core.functions.logical_and(value(a), value(b)))


def logical_or(a: Operand, b: Operand, /) -> Tensor:
    """Whether either is non-zero."""
    return Tensor(_core.functions.logical_or(value(a), value(b)))


def logical_xor(a: Operand, b: Operand, /) -> Tensor:
    """Whether exactly one is non-zero."""
    return Tensor(_core.functions.logical_xor(value(a), value(b)))


def sigmoid(x: Operand, /) -> Tensor:
    """1 / (1 + exp(-x))."""
    return Tensor(_core.functions.sigmoid(value(x)))


def silu(x: Operand, /) -> Tensor:
    """x * sigmoid(x)."""
    return Tensor(_core.functions.silu(value(x)))


def softplus(x: Operand, /) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    return Tensor(_core.functions.softplus(value(x)))


def expm1(x: Operand, /) -> Tensor:
    """exp(x) - 1, accurate for small x."""
    return Tensor(_core.functions.expm1(value(x)))


def exp2(x: Operand, /) -> Tensor:
    """2 to the power x."""
    return Tensor(_core.functions.exp2(value(x)))


def log2(x: Operand, /) -> Tensor:
    """The logarithm to base 2."""
    return Tensor(_core.functions.log2(value(x)))


def log10(x: Operand, /) -> Tensor:
    """The logarithm to base 10."""
    return Tensor(_core.functions.log10(value(x)))


def tan(x: Operand, /) -> Tensor:
    """The tangent of an angle in radians."""
    return Tensor(_core.functions.tan(value(x)))


def arcsin(x: Operand, /) -> Tensor:
    """The inverse sine, from -pi / 2 to pi / 2."""
    return Tensor(_core.functions.arcsin(value(x)))


def arccos(x: Operand, /) -> Tensor:
    """The inverse cosine, from 0 to pi."""
    return Tensor(_core.functions.arccos(value(x)))


def arctan(x: Operand, /) -> Tensor:
    """The inverse tangent, from -pi / 2 to pi / 2."""
    return Tensor(_core.functions.arctan(value(x)))


def arctan2(a: Operand, b: Operand, /) -> Tensor:
    """The angle of the point (x, y) = (b, a), from -pi to pi."""
    return Tensor(_core.functions.arctan2(value(a), value(b)))


def sign(x: Operand, /) -> Tensor:
    """-1, 0 or 1, or NaN if x is."""
    return Tensor(_core.functions.sign(value(x)))


def isinf(x: Operand, /) -> Tensor:
    """Whether x is inf or -inf."""
    return Tensor(_core.functions.isinf(value(x)))


def isfinite(x: Operand, /) -> Tensor:
    """Whether x is neither infinite nor NaN."""
    return Tensor(_core.functions.isfinite(value(x)))
