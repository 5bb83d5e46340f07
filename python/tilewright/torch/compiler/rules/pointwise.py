"""Elementwise operators. Operands are converted first, since PyTorch promotes by other rules than ours."""

from functools import partial
from typing import Any

import torch

from tilewright.torch.compiler.rules.table import rule
from tilewright.torch.compiler.writer import STORAGE, Value, Writer, need, spell

# Through halves, so that it overflows no sooner than it must.
_COSH = "tw.exp(tw.abs({0}) / 2) / 2 * tw.exp(tw.abs({0}) / 2) + tw.exp(-tw.abs({0})) / 2"
# {0} is the first argument, and so on. log2 and log10 are left out: through log, they would not be exact at
# whole powers, which code that takes their floor relies on.
_FORMULAS = {
    "mul.Tensor mul.Scalar": "{0} * {1}",
    "div.Tensor div.Scalar": "{0} / {1}",
    "neg": "-{0}",
    "reciprocal": "1 / {0}",
    "exp2": "2.0 ** {0}",
    "expm1": "tw.tanh({0} / 2) * (tw.exp({0}) + 1)",
    "tan": "tw.sin({0}) / tw.cos({0})",
    "cosh": _COSH,
    "sinh": f"tw.tanh({{0}}) * ({_COSH})",
    "maximum": "tw.maximum({0}, {1})",
    "minimum": "tw.minimum({0}, {1})",
    "clamp_min clamp_min.Tensor": "tw.maximum({0}, {1})",
    "clamp_max clamp_max.Tensor": "tw.minimum({0}, {1})",
    "leaky_relu": "tw.where({0} > 0, {0}, {0} * {1})",
    "threshold": "tw.where({0} <= {1}, {2}, {0})",
    "softplus": "tw.where({0} * {1} > {2}, {0}, tw.softplus({0} * {1}) / {1})",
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


def _formula(formula: str, w: Writer, *arguments: object) -> str:
    if w.dtype != torch.bool:
        return formula.format(*(w.operand(x, w.dtype) for x in arguments))
    return f"({formula.format(*(w.operand(x, torch.int32) for x in arguments))}) != 0"


def _bitwise(formula: str, w: Writer, *arguments: object) -> str:
    return formula.format(*(w.operand(x, w.dtype) for x in arguments))


def _logical(formula: str, w: Writer, *arguments: Value) -> str:
    return formula.format(*(x.rounded().to(torch.bool) for x in arguments))


def _compare(symbol: str, w: Writer, a: Value, b: Any) -> str:
    def example(x: Any) -> Any:
        if isinstance(x, Value):
            return torch.empty((1,) * min(x.rank, 1), dtype=x.dtype, device="meta")
        return x if isinstance(x, int | float) else 0

    dtype = torch.result_type(example(a), example(b))
    sides = [w.operand(_exact(x), torch.uint8 if dtype == torch.bool else dtype) for x in (a, b)]
    for side, x in enumerate((a, b)):
        if dtype in STORAGE and not (isinstance(x, Value) and x.dtype == dtype):
            sides[side] = f"({sides[side]} * tw.ones(())).astype({spell(dtype)})"
    return f"{sides[0]} {symbol} {sides[1]}"


def _to_whole_number(formula: str, w: Writer, x: Value) -> str:
    return formula.format(x.rounded().to(w.dtype)) if w.dtype.is_floating_point else x.code


for _names, _text in _FORMULAS.items():
    rule(_names)(partial(_formula, _text))
for _name, _text in _BITS.items():
    rule(f"bitwise_{_name} bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(partial(_bitwise, _text))
    rule(f"logical_{_name}")(partial(_logical, _text))
for _name, _text in _COMPARISONS.items():
    rule(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _text))
for _name, _text in _ROUNDINGS.items():
    rule(_name)(partial(_to_whole_number, _text))


@rule("add.Tensor add.Scalar")
def _add(w: Writer, a: object, b: object, alpha: object, sign: str = "+") -> str:
    if alpha == 1:
        return _formula(f"{{0}} {sign} {{1}}", w, a, b)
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
    return _formula(formula, w, _exact(a), _exact(b))


rule("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(partial(_dividing, "{0} % {1}"))
rule("floor_divide floor_divide.Scalar")(partial(_dividing, "{0} // {1}"))


@rule("div.Tensor_mode div.Scalar_mode")
def _divide(w: Writer, a: object, b: object, mode: str | None) -> str:
    if mode != "trunc":
        return _dividing("{0} // {1}", w, a, b) if mode else _formula("{0} / {1}", w, a, b)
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
    return _formula("{0} ** {1}", w, base, exponent)


@rule("clamp clamp.Tensor hardtanh")
def _clamp(w: Writer, x: Value, low: object, high: object) -> str:
    formula = "{0}" if low is None else "tw.maximum({0}, {1})"
    formula = formula if high is None else f"tw.minimum({formula}, {{2}})"
    return _formula(formula, w, x, *(0 if bound is None else bound for bound in (low, high)))


@rule("gelu")
def _gelu(w: Writer, x: Value, approximate: str) -> str:
    return f"tw.gelu({x.to(w.dtype)}{', approximate=' + repr('tanh') if approximate == 'tanh' else ''})"


@rule("sign")
def _sign(w: Writer, x: Value) -> str:
    kind = spell(torch.int32 if w.dtype == torch.bool else torch.float32 if w.dtype in STORAGE else w.dtype)
    return _formula(f"({{0}} > 0).astype({kind}) - ({{0}} < 0).astype({kind})", w, x)


@rule("isnan")
def _isnan(w: Writer, x: Value) -> str:
    return f"tw.isnan({x.to(x.dtype if x.dtype.is_floating_point else torch.float32)})"


@rule("isinf")
def _isinf(w: Writer, x: Value) -> str:
    return (
        f'tw.abs({x.rounded().to(x.dtype if x.dtype.is_floating_point else torch.float32)}) == float("inf")'
    )


@rule("where.self")
def _where(w: Writer, condition: Value, a: object, b: object) -> str:
    return f"tw.where({condition.to(torch.bool)}, {w.operand(a, w.dtype)}, {w.operand(b, w.dtype)})"


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(w: Writer, x: Value, mask: Value, value: object) -> str:
    return _where(w, mask, value, x)


def converted(x: Value, dtype: torch.dtype) -> Value:
    if x.dtype == dtype:
        return x
    # PyTorch wraps a float into a narrow integer, where ours saturates.
    through = (
        ".astype(tw.int32)"
        if x.dtype.is_floating_point and dtype in (torch.uint8, torch.int8, torch.int16)
        else ""
    )
    return Value(f"{x.rounded()}{through}.astype({spell(dtype)})", x.shape, dtype)


@rule("_to_copy clone")
def _convert(w: Writer, x: Value, *_options: object) -> Value:
    return converted(x, w.dtype)


@rule("copy")
def _copy(w: Writer, _old: Value, x: Value, _non_blocking: bool) -> Value:
    x = converted(x, w.dtype)
    return x if x.shape == w.shape else x.moved(f"tw.broadcast_to({x}, {w.sizes(w.shape)})", w.shape)
