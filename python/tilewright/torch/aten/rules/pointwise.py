"""Elementwise operators. Operands are converted first, since PyTorch promotes by other rules than ours."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from tilewright.language.dtypes import as_dtype
from tilewright.torch.aten.context import NATURAL, Context, Value, equals
from tilewright.torch.aten.graph import Node, tw
from tilewright.torch.aten.rules.table import RULES, rule
from tilewright.torch.aten.tensors import STORAGE, computed_in, is_float, need

Formula: TypeAlias = Callable[..., Node]


def _cosh(x: Node) -> Node:
    """Through halves, so that it overflows no sooner than it must."""
    half = tw.exp(tw.abs(x) / 2)
    return half / 2 * half + tw.exp(-tw.abs(x)) / 2


_SAME = "abs exp exp2 expm1 log log2 log10 log1p sqrt rsqrt tanh erf sin cos tan relu sigmoid silu"
_FORMULAS: dict[str, Formula] = {
    **{name: getattr(tw, name) for name in _SAME.split()},
    **{f"a{name}": getattr(tw, f"arc{name}") for name in ("sin", "cos", "tan")},
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "cosh": _cosh,
    "sinh": lambda x: tw.tanh(x) * _cosh(x),
    "leaky_relu": lambda x, slope: tw.where(x > 0, x, x * slope),
    "mish": lambda x: x * tw.tanh(tw.softplus(x)),
    "elu": lambda x, alpha, scale, rate: scale * tw.where(x > 0, x, alpha * tw.expm1(x * rate)),
}
_BITS: dict[str, Any] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}
_ROUNDINGS: dict[str, Formula] = {
    "floor": tw.floor,
    "ceil": tw.ceil,
    "round": tw.round,
    "trunc": lambda x: tw.where(x < 0, tw.ceil(x), tw.floor(x)),
}


def _exact(x: Any) -> Any:
    return x.rounded() if isinstance(x, Value) else x


def promoted(cx: Context, x: Any) -> Any:
    """Most of PyTorch's kernels round an operand to the result's 16 bits first, and cancellation shows it."""
    if cx.dtype not in STORAGE:
        return x
    if isinstance(x, Value):
        return x if x.dtype.itemsize == 1 else converted(x, cx.dtype)
    if not isinstance(x, int | float):
        return converted(_as_tensor(cx, x, torch.float32), cx.dtype)
    with np.errstate(over="ignore"):
        nearest = float(np.float32(x).astype(as_dtype(cx.dtype)))
    return x if nearest == x else nearest


def _as_tensor(cx: Context, x: object, dtype: torch.dtype) -> Value:
    return x if isinstance(x, Value) else Value(tw.full((), cx.operand(x, dtype), dtype), (), dtype)


def _formula(formula: Formula, cx: Context, *arguments: object) -> Node:
    if cx.dtype == torch.bool:
        return formula(*(cx.operand(x, torch.int32) for x in arguments)) != 0
    return formula(*map(cx.operand, arguments))


def _choice(formula: Formula, cx: Context, *arguments: object) -> Node:
    return _formula(formula, cx, *(promoted(cx, x) for x in arguments))


def _unexpanded(cx: Context, x: Any, other: object) -> Any:
    is_needless = isinstance(x, Value) and isinstance(other, Value) and other.shape == cx.shape
    return x.unexpanded if is_needless and x.unexpanded is not None else x


def _arithmetic(formula: Formula, cx: Context, a: Any, b: Any) -> Node:
    """Beside a tensor of the result's type, the language converts an operand as PyTorch does."""
    a = _unexpanded(cx, a, b)
    b = _unexpanded(cx, b, a)
    has_floats = any(isinstance(x, Value) and x.dtype.is_floating_point for x in (a, b))
    if computed_in(cx.dtype) != torch.float32 or not has_floats:
        return _formula(formula, cx, a, b)

    def operand(x: Any) -> Any:
        if isinstance(x, Value):
            return x if x.dtype in STORAGE else x.to(cx.dtype)
        is_plain = not isinstance(x, bool | float) and not (isinstance(x, int) and abs(x) >= 2**31)
        return cx.size(x) if is_plain else cx.operand(x)

    return formula(operand(a), operand(b))


def _bitwise(formula: Formula, cx: Context, *arguments: object) -> Node:
    return formula(*map(cx.operand, arguments))


def _logical(formula: Formula, cx: Context, *arguments: Value) -> Node:
    return formula(*(x.rounded().to(torch.bool) for x in arguments))


def _compare(formula: Formula, cx: Context, a: Value, b: Any) -> Node:
    def example(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty((1,) * min(x.rank, 1), dtype=x.dtype, device="meta")
        return x if isinstance(x, int | float) else 0.0 if is_float(x) else 0

    def side(x: Any) -> Any:
        operand = cx.operand(_exact(x), torch.uint8 if dtype == torch.bool else dtype)
        is_rounded = dtype not in STORAGE or (isinstance(x, Value) and x.dtype == dtype)
        return operand if is_rounded else (operand * tw.ones(())).astype(dtype)

    dtype = torch.result_type(example(a), example(b))
    return formula(side(a), side(b))


def _to_whole_number(formula: Formula, cx: Context, x: Value) -> Value | Node:
    if not cx.dtype.is_floating_point:
        return x
    result = formula(x.rounded().to(cx.dtype))
    return cx.computed(result, limits=x.limits) if all(limit % 1 == 0 for limit in x.limits) else result


for _name, _function in _FORMULAS.items():
    rule(_name)(partial(_formula, _function))
for _name, _function in _BITS.items():
    rule(f"bitwise_{_name} bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(partial(_bitwise, _function))
    rule(f"logical_{_name}")(partial(_logical, _function))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, getattr(operator, _name)))
for _name, _function in _ROUNDINGS.items():
    rule(_name)(partial(_to_whole_number, _function))
rule("maximum clamp_min clamp_min.Tensor")(partial(_choice, tw.maximum))
rule("minimum clamp_max clamp_max.Tensor")(partial(_choice, tw.minimum))
rule("atan2")(partial(_choice, tw.arctan2))
rule("mul.Tensor mul.Scalar")(partial(_arithmetic, operator.mul))
rule("div.Tensor div.Scalar")(partial(_arithmetic, operator.truediv))


def _add(combine: Formula, cx: Context, a: object, b: object, alpha: object) -> Node:
    a, b, alpha = (promoted(cx, x) for x in (a, b, alpha))
    if equals(alpha, 1):
        return _arithmetic(combine, cx, a, b)
    b = _as_tensor(cx, b, computed_in(cx.dtype))  # so that alpha * b wraps or overflows as that type
    return _formula(lambda a, b, alpha: combine(a, alpha * b), cx, a, b, alpha)


rule("add.Tensor add.Scalar")(partial(_add, operator.add))
rule("sub.Tensor sub.Scalar")(partial(_add, operator.sub))
rule("rsub.Tensor rsub.Scalar")(lambda cx, a, b, alpha: _add(operator.sub, cx, b, a, alpha))


def _dividing(formula: Formula, cx: Context, a: object, b: object) -> Node:
    if not cx.dtype.is_floating_point:
        need(not equals(b, 0), "it divides by zero")
        if isinstance(b, Value):
            cx.check((b.to(cx.dtype) != 0).all(), "integer division by zero")
        elif not isinstance(b, int):
            cx.check(cx.size(b) != 0, "integer division by zero")
    return _formula(formula, cx, _exact(promoted(cx, a)), _exact(b))


@rule("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def _remainder(cx: Context, a: object, b: object) -> Node:
    return _dividing(operator.mod, cx, a, promoted(cx, b))


@rule("floor_divide floor_divide.Scalar")
def _floor_divide(cx: Context, a: object, b: Any) -> Value | Node:
    """PyTorch does not round a divisor that is one number."""
    shape = (b if b.unexpanded is None else b.unexpanded).shape if isinstance(b, Value) else ()
    result = _dividing(operator.floordiv, cx, a, promoted(cx, b) if any(size != 1 for size in shape) else b)
    # An index that need not wrap lets the compiler read `table[i // 128]` a block at a time.
    is_natural = isinstance(a, Value) and a.limits[0] >= 0 and isinstance(b, int) and b > 0
    return cx.computed(result, limits=NATURAL) if is_natural else result


def truncated(dtype: torch.dtype, a: Node, b: Node | int) -> Node:
    """The quotient of integers, rounded towards 0."""
    is_too_low: Node = ((a % b != 0) & ((a ^ b) < 0)).astype(dtype)
    return a // b + is_too_low


@rule("div.Tensor_mode div.Scalar_mode")
def _divide(cx: Context, a: object, b: object, mode: str | None) -> Value | Node:
    if mode != "trunc":
        return _floor_divide(cx, a, b) if mode else _formula(operator.truediv, cx, a, b)
    need(not cx.dtype.is_floating_point, "it truncates a quotient of floats")
    return _dividing(partial(truncated, cx.dtype), cx, a, b)


@rule("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(cx: Context, base: object, exponent: object) -> Node:
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return _formula(tw.sqrt if exponent > 0 else tw.rsqrt, cx, base)
    need(
        cx.dtype.is_floating_point or (isinstance(exponent, int) and exponent >= 0),
        "an integer's exponent may be negative",
    )
    return _arithmetic(operator.pow, cx, promoted(cx, base), promoted(cx, exponent))


@rule("clamp clamp.Tensor hardtanh")
def _clamp(cx: Context, x: Value, low: object, high: object) -> Value | Node:
    low, high = (None if bound is None else promoted(cx, bound) for bound in (low, high))
    if low is None:
        result, low = _formula(tw.minimum, cx, x, high), -math.inf
    elif high is None:
        result, high = _formula(tw.maximum, cx, x, low), math.inf
    else:
        result = _formula(tw.clip, cx, x, low, high)
    if isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
        return cx.computed(result, limits=(low, high))
    return result


@rule("threshold")
def _threshold(cx: Context, x: Value, threshold: object, value: object) -> Node:
    return _formula(lambda x, t, v: tw.where(x <= t, v, x), cx, x.rounded(), threshold, promoted(cx, value))


@rule("softplus")
def _softplus(cx: Context, x: Value, beta: object, threshold: object) -> Node:
    if (beta, threshold) == (1, 20) and cx.dtype != torch.float64:  # past 20, it rounds to x anyway
        return _formula(tw.softplus, cx, x)
    return _formula(lambda x, b, t: tw.where(x * b > t, x, tw.softplus(x * b) / b), cx, x, beta, threshold)


@rule("gelu")
def _gelu(cx: Context, x: Value, approximate: str) -> Node:
    return tw.gelu(x.to(cx.dtype), **({"approximate": "tanh"} if approximate == "tanh" else {}))


@rule("sign")
def _sign(cx: Context, x: Value) -> Node:
    """Not tw.sign, since PyTorch's sign of NaN is 0."""
    dtype = torch.int32 if cx.dtype == torch.bool else computed_in(cx.dtype)
    return _formula(lambda x: (x > 0).astype(dtype) - (x < 0).astype(dtype), cx, x.rounded())


def _as_float(x: Value) -> Node:
    return x.to(x.dtype if x.dtype.is_floating_point else torch.float32)


rule("isnan")(lambda cx, x: tw.isnan(_as_float(x)))
rule("isinf")(lambda cx, x: tw.isinf(x.rounded()))


@rule("where.self where.ScalarSelf where.ScalarOther")
def _where(cx: Context, condition: Value, a: object, b: object) -> Node:
    return tw.where(condition.to(torch.bool), cx.operand(promoted(cx, a)), cx.operand(promoted(cx, b)))


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(cx: Context, x: Value, mask: Value, value: object) -> Node:
    is_safe = not isinstance(value, Value) or torch.promote_types(value.dtype, cx.dtype) == cx.dtype
    need(is_safe, "its value may overflow, which PyTorch checks")
    return _where(cx, mask, value, x)


def converted(x: Value, dtype: torch.dtype) -> Value:
    if x.dtype == dtype:
        return x
    items = x.rounded().node
    if x.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16):
        # PyTorch wraps a float into a narrow integer, where ours saturates.
        fits = torch.iinfo(dtype).min <= x.limits[0] and x.limits[1] <= torch.iinfo(dtype).max
        items = items if fits and not x.wide else items.astype(torch.int32)
    elif dtype in STORAGE and x.dtype in (torch.float64, torch.int64, torch.int32):
        items = items.astype(torch.float32)  # PyTorch rounds twice
    return Value(items.astype(dtype), x.shape, dtype, packed=x.packed if dtype.is_floating_point else None)


@rule("_to_copy clone")
def _convert(cx: Context, x: object, *_options: object) -> Value:
    """`vmap` converts numbers too."""
    if not isinstance(x, Value):
        x = _as_tensor(cx, x, computed_in(cx.dtype))
    return converted(x, cx.dtype)


# Dynamo makes a float that has changed into a tensor, and converts it with this.
RULES[torch.ops.prims.convert_element_type.default] = _convert


@rule("copy")
def _copy(cx: Context, _old: Value, x: Value, _non_blocking: bool) -> Value:
    x = converted(x, cx.dtype)
    return x if x.shape == cx.shape else x.moved(tw.broadcast_to(x, cx.sizes(cx.shape)), cx.shape)
