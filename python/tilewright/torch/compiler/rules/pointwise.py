"""Elementwise operators. Operands are converted first, since PyTorch promotes by other rules than ours."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tilewright.language.dtypes import as_dtype
from tilewright.torch.compiler.rules.table import rule
from tilewright.torch.compiler.writer import STORAGE, Value, Writer, computed_in, is_float, need, spell

# Through halves, so that it overflows no sooner than it must.
_COSH = "tw.exp(tw.abs({0}) / 2) / 2 * tw.exp(tw.abs({0}) / 2) + tw.exp(-tw.abs({0})) / 2"
# {0} is the first argument, and so on. log2 and log10 are left out: through log, they would not be exact at
# whole powers, which code that takes their floor relies on.
_FORMULAS = {
    "neg": "-{0}",
    "reciprocal": "1 / {0}",
    "exp2": "2.0 ** {0}",
    "expm1": "tw.tanh({0} / 2) * (tw.exp({0}) + 1)",
    "tan": "tw.sin({0}) / tw.cos({0})",
    "cosh": _COSH,
    "sinh": f"tw.tanh({{0}}) * ({_COSH})",
    "leaky_relu": "tw.where({0} > 0, {0}, {0} * {1})",
    "mish": "{0} * tw.tanh(tw.softplus({0}))",
    "elu": "{2} * tw.where({0} > 0, {0}, {1} * tw.tanh({0} * {3} / 2) * (tw.exp({0} * {3}) + 1))",
    **{
        name: f"tw.{name}({{0}})"
        for name in (
            "abs",
            "exp",
            "log",
            "log1p",
            "sqrt",
            "rsqrt",
            "tanh",
            "erf",
            "sin",
            "cos",
            "relu",
            "sigmoid",
            "silu",
        )
    },
}
_BITS = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ROUNDINGS = {
    "floor": "tw.floor({0})",
    "ceil": "tw.ceil({0})",
    "round": "tw.round({0})",
    "trunc": "tw.where({0} < 0, tw.ceil({0}), tw.floor({0}))",
}


def _exact(x: Any) -> Any:
    return x.rounded() if isinstance(x, Value) else x


def promoted(w: Writer, x: Any) -> Any:
    """Most of PyTorch's kernels round an operand to the result's 16 bits first, and cancellation shows it."""
    if w.dtype not in STORAGE:
        return x
    if isinstance(x, Value):
        return x if x.dtype.itemsize == 1 else converted(x, w.dtype)
    if not isinstance(x, int | float):
        return converted(_as_tensor(w, x, torch.float32), w.dtype)
    with np.errstate(over="ignore"):
        nearest = float(np.float32(x).astype(as_dtype(w.dtype)))
    return x if nearest == x else nearest


def _as_tensor(w: Writer, x: object, dtype: torch.dtype) -> Value:
    return (
        x if isinstance(x, Value) else Value(f"tw.full((), {w.operand(x, dtype)}, {spell(dtype)})", (), dtype)
    )


def _formula(formula: str, w: Writer, *arguments: object) -> str:
    if w.dtype != torch.bool:
        return formula.format(*(w.operand(x, w.dtype) for x in arguments))
    return f"({formula.format(*(w.operand(x, torch.int32) for x in arguments))}) != 0"


def _choice(formula: str, w: Writer, *arguments: object) -> str:
    return _formula(formula, w, *(promoted(w, x) for x in arguments))


def _unexpanded(w: Writer, x: Any, other: object) -> Any:
    is_needless = isinstance(x, Value) and isinstance(other, Value) and other.shape == w.shape
    return (x.unexpanded or x) if is_needless else x


def _arithmetic(symbol: str, w: Writer, a: Any, b: Any) -> str:
    """Beside a tensor of the result's type, the language converts an operand as PyTorch does."""
    a, b = _unexpanded(w, a, b), _unexpanded(w, b, _unexpanded(w, a, b))
    is_float32 = computed_in(w.dtype) == torch.float32
    tensors = [x for x in (a, b) if isinstance(x, Value)]
    if not (is_float32 and any(x.dtype.is_floating_point for x in tensors)):
        return _formula(f"{{0}} {symbol} {{1}}", w, a, b)

    def operand(x: Any) -> str:
        if isinstance(x, Value):
            return x.code if x.dtype in STORAGE else x.to(w.dtype)
        is_plain = not isinstance(x, bool | float) and not (isinstance(x, int) and abs(x) >= 2**31)
        return w.size(x) if is_plain else w.operand(x, w.dtype)

    return f"{operand(a)} {symbol} {operand(b)}"


def _bitwise(formula: str, w: Writer, *arguments: object) -> str:
    return formula.format(*(w.operand(x, w.dtype) for x in arguments))


def _logical(formula: str, w: Writer, *arguments: Value) -> str:
    return formula.format(*(x.rounded().to(torch.bool) for x in arguments))


def _compare(symbol: str, w: Writer, a: Value, b: Any) -> str:
    def example(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty((1,) * min(x.rank, 1), dtype=x.dtype, device="meta")
        return x if isinstance(x, int | float) else 0.0 if is_float(x) else 0

    dtype = torch.result_type(example(a), example(b))
    sides = [w.operand(_exact(x), torch.uint8 if dtype == torch.bool else dtype) for x in (a, b)]
    for side, x in enumerate((a, b)):
        if dtype in STORAGE and not (isinstance(x, Value) and x.dtype == dtype):
            sides[side] = f"({sides[side]} * tw.ones(())).astype({spell(dtype)})"
    return f"{sides[0]} {symbol} {sides[1]}"


def _to_whole_number(formula: str, w: Writer, x: Value) -> Value:
    if not w.dtype.is_floating_point:
        return x
    result = Value(formula.format(x.rounded().to(w.dtype)), w.shape, w.dtype, w.dtype in STORAGE)
    return replace(result, limits=x.limits) if all(limit % 1 == 0 for limit in x.limits) else result


for _names, _text in _FORMULAS.items():
    rule(_names)(partial(_formula, _text))
for _name, _clamp_name in (("maximum", "clamp_min"), ("minimum", "clamp_max")):
    rule(f"{_name} {_clamp_name} {_clamp_name}.Tensor")(partial(_choice, f"tw.{_name}({{0}}, {{1}})"))
for _name, _text in _BITS.items():
    rule(f"bitwise_{_name} bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(partial(_bitwise, _text))
    rule(f"logical_{_name}")(partial(_logical, _text))
for _name, _text in _COMPARISONS.items():
    rule(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _text))
for _name, _text in _ROUNDINGS.items():
    rule(_name)(partial(_to_whole_number, _text))
rule("mul.Tensor mul.Scalar")(partial(_arithmetic, "*"))
rule("div.Tensor div.Scalar")(partial(_arithmetic, "/"))


@rule("add.Tensor add.Scalar")
def _add(w: Writer, a: object, b: object, alpha: object, sign: str = "+") -> str:
    a, b, alpha = (promoted(w, x) for x in (a, b, alpha))
    if alpha == 1:
        return _arithmetic(sign, w, a, b)
    b = _as_tensor(
        w, b, computed_in(w.dtype)
    )  # so that its product with alpha wraps or overflows as that type
    return _formula(f"{{0}} {sign} {{2}} * {{1}}", w, a, b, alpha)


rule("sub.Tensor sub.Scalar")(partial(_add, sign="-"))


@rule("rsub.Tensor rsub.Scalar")
def _rsub(w: Writer, a: object, b: object, alpha: object) -> str:
    return _add(w, b, a, alpha, "-")


def _dividing(formula: str, w: Writer, a: object, b: object) -> str:
    if not w.dtype.is_floating_point:
        need(b != 0, "it divides by zero")
        if isinstance(b, Value):
            w.check(f"({b.to(w.dtype)} != 0).all()", "integer division by zero")
        elif not isinstance(b, int):
            w.check(f"{w.size(b)} != 0", "integer division by zero")
    return _formula(formula, w, _exact(promoted(w, a)), _exact(b))


@rule("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def _remainder(w: Writer, a: object, b: object) -> str:
    return _dividing("{0} % {1}", w, a, promoted(w, b))


@rule("floor_divide floor_divide.Scalar")
def _floor_divide(w: Writer, a: object, b: object) -> str:
    """PyTorch does not round a divisor that is one number."""
    is_many = isinstance(b, Value) and any(size != 1 for size in (b.unexpanded or b).shape)
    return _dividing("{0} // {1}", w, a, promoted(w, b) if is_many else b)


@rule("div.Tensor_mode div.Scalar_mode")
def _divide(w: Writer, a: object, b: object, mode: str | None) -> str:
    if mode != "trunc":
        return _floor_divide(w, a, b) if mode else _formula("{0} / {1}", w, a, b)
    need(not w.dtype.is_floating_point, "it truncates a quotient of floats")
    return _dividing(
        f"{{0}} // {{1}} + (({{0}} % {{1}} != 0) & ((({{0}}) ^ {{1}}) < 0)).astype({spell(w.dtype)})", w, a, b
    )


@rule("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(w: Writer, base: object, exponent: object) -> str:
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return _formula("tw.sqrt({0})" if exponent > 0 else "tw.rsqrt({0})", w, base)
    need(
        w.dtype.is_floating_point or (isinstance(exponent, int) and exponent >= 0),
        "an integer's exponent may be negative",
    )
    return _arithmetic("**", w, promoted(w, base), promoted(w, exponent))


@rule("clamp clamp.Tensor hardtanh")
def _clamp(w: Writer, x: Value, low: object, high: object) -> Value | str:
    low, high = (None if bound is None else promoted(w, bound) for bound in (low, high))
    if low is None or high is None:
        function, bound = ("minimum", high) if low is None else ("maximum", low)
        code = _formula(f"tw.{function}({{0}}, {{1}})", w, x, bound)
    else:
        code = _formula("tw.clip({0}, {1}, {2})", w, x, low, high)
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if isinstance(low, int | float) and isinstance(high, int | float) and low <= high:
        return Value(code, w.shape, w.dtype, w.dtype in STORAGE, limits=(low, high))
    return code


@rule("threshold")
def _threshold(w: Writer, x: Value, threshold: object, value: object) -> str:
    return _formula("tw.where({0} <= {1}, {2}, {0})", w, x.rounded(), threshold, promoted(w, value))


@rule("softplus")
def _softplus(w: Writer, x: Value, beta: object, threshold: object) -> str:
    if (beta, threshold) == (1, 20) and w.dtype != torch.float64:  # past 20, it rounds to x anyway
        return _formula("tw.softplus({0})", w, x)
    return _formula("tw.where({0} * {1} > {2}, {0}, tw.softplus({0} * {1}) / {1})", w, x, beta, threshold)


@rule("gelu")
def _gelu(w: Writer, x: Value, approximate: str) -> str:
    return f"tw.gelu({x.to(w.dtype)}{', approximate=' + repr('tanh') if approximate == 'tanh' else ''})"


@rule("sign")
def _sign(w: Writer, x: Value) -> str:
    kind = spell(torch.int32 if w.dtype == torch.bool else torch.float32 if w.dtype in STORAGE else w.dtype)
    return _formula(f"({{0}} > 0).astype({kind}) - ({{0}} < 0).astype({kind})", w, x.rounded())


@rule("isnan")
def _isnan(w: Writer, x: Value) -> str:
    return f"tw.isnan({x.to(x.dtype if x.dtype.is_floating_point else torch.float32)})"


@rule("isinf")
def _isinf(w: Writer, x: Value) -> str:
    return f"tw.abs({x.rounded().to(x.dtype if x.dtype.is_floating_point else torch.float32)}) == math.inf"


@rule("where.self where.ScalarSelf where.ScalarOther")
def _where(w: Writer, condition: Value, a: object, b: object) -> str:
    a, b = promoted(w, a), promoted(w, b)
    return f"tw.where({condition.to(torch.bool)}, {w.operand(a, w.dtype)}, {w.operand(b, w.dtype)})"


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(w: Writer, x: Value, mask: Value, value: object) -> str:
    is_safe = not isinstance(value, Value) or torch.promote_types(value.dtype, w.dtype) == w.dtype
    need(is_safe, "its value may overflow, which PyTorch checks")
    return _where(w, mask, value, x)


def converted(x: Value, dtype: torch.dtype) -> Value:
    if x.dtype == dtype:
        return x
    through = ""
    if x.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16):
        # PyTorch wraps a float into a narrow integer, where ours saturates.
        fits = torch.iinfo(dtype).min <= x.limits[0] and x.limits[1] <= torch.iinfo(dtype).max
        through = "" if fits and not x.wide else ".astype(tw.int32)"
    elif dtype in STORAGE and x.dtype in (torch.float64, torch.int64, torch.int32):
        through = ".astype(tw.float32)"  # PyTorch rounds twice
    return Value(f"{x.rounded()}{through}.astype({spell(dtype)})", x.shape, dtype)


@rule("_to_copy clone")
def _convert(w: Writer, x: Value, *_options: object) -> Value:
    return converted(x, w.dtype)


@rule("copy")
def _copy(w: Writer, _old: Value, x: Value, _non_blocking: bool) -> Value:
    x = converted(x, w.dtype)
    return x if x.shape == w.shape else x.moved(f"tw.broadcast_to({x}, {w.sizes(w.shape)})", w.shape)
