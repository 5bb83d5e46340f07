"""Reductions, scans, softmax and norms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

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
    need,
    shape_of,
    spell,
)

Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """To PyTorch, none at all are all of them."""
    return sorted({x.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims or range(x.rank))})


def _over(x: Value, dims: Dims, keep: bool) -> str:
    axes = _axes(x, dims)
    if len(axes) == x.rank != 1 and not keep:
        return ""
    axis = -1 if axes == [x.rank - 1] else axes[0] if len(axes) == 1 else in_parentheses(axes)
    return f"axis={axis}{', keepdims=True' * keep}"


def _as_result(w: Writer, code: str) -> str:
    """Our sums of integers are int64."""
    return code if w.dtype.is_floating_point or w.dtype == torch.int64 else f"{code}.astype({spell(w.dtype)})"


def _in_result_type(w: Writer, x: Value) -> str:
    return (
        x.to(w.dtype) if computed_in(w.dtype) == computed_in(x.dtype) else converted(x, w.dtype).to(w.dtype)
    )


@rule("sum.dim_IntList")
def _sum(w: Writer, x: Value, dims: Dims = None, keep: bool = False, _dtype: object = None) -> str:
    return _as_result(w, f"{_in_result_type(w, x)}.sum({_over(x, dims, keep)})")


@rule("mean.dim")
def _mean(w: Writer, x: Value, dims: Dims = None, keep: bool = False, _dtype: object = None) -> str:
    return f"{_in_result_type(w, x)}.mean({_over(x, dims, keep)})"


rule("sum")(lambda w, x, _dtype: _sum(w, x))
rule("mean")(lambda w, x, _dtype: _mean(w, x))


def _extreme(method: str, w: Writer, x: Value, dims: Dims = None, keep: bool = False) -> str:
    method = {"max": "any", "min": "all"}[method] if x.dtype == torch.bool else method
    return f"{x.to(x.dtype)}.{method}({_over(x, dims, keep)})"


def _quantified(method: str, w: Writer, x: Value, dims: Dims = None, keep: bool = False) -> str:
    need(dims != [], "it reduces no axis")
    code = f"{x.rounded().to(torch.bool)}.{method}({_over(x, dims, keep)})"
    return code if w.dtype == torch.bool else f"{code}.astype({spell(w.dtype)})"


def _position(method: str, w: Writer, x: Value, dim: int | None, keep: bool) -> Value:
    items = x.rounded().to(torch.uint8 if x.dtype == torch.bool else x.dtype)
    over = f"axis={None if dim is None else x.axis(dim)}{', keepdims=True' * keep}"
    shape = w.shape if isinstance(w.result, torch.Tensor) else shape_of(w.result[1])
    return Value(f"{items}.arg{method}({over}).astype(tw.int64)", shape, torch.int64, limits=NATURAL)


def _with_position(method: str, w: Writer, x: Value, dim: int, keep: bool) -> tuple[str, Value]:
    return _extreme(method, w, x, dim, keep), _position(method, w, x, dim, keep)


for _name in ("max", "min"):
    rule(f"a{_name} {_name}")(partial(_extreme, _name))
    rule(f"arg{_name}")(partial(_position, _name))
    rule(f"{_name}.dim")(partial(_with_position, _name))
for _name in ("any", "all"):
    rule(f"{_name} {_name}.dim {_name}.dims")(partial(_quantified, _name))


@rule("logsumexp")
def _logsumexp(w: Writer, x: Value, dims: Dims, keep: bool) -> str:
    return f"tw.logsumexp({x.to(w.dtype)}, {_over(x, dims, keep)})"


@rule("cumsum")
def _cumsum(w: Writer, x: Value, dim: int, _dtype: object) -> str:
    return _as_result(w, f"{_in_result_type(w, x)}.cumsum(axis={x.axis(dim)})")


def _softmax(helper: str, w: Writer, x: Value, dim: int, _type: object) -> str:
    """The helpers put NaN in as a factor of the row, which keeps a softmax online."""
    return f"{helper}({x.to(w.dtype)}, {_over(x, dim, False)})"


rule("_softmax")(partial(_softmax, "torch_softmax"))
rule("_safe_softmax")(partial(_softmax, "torch_safe_softmax"))


@rule("_log_softmax")
def _log_softmax(w: Writer, x: Value, dim: int, _half_to_float: bool) -> str:
    return f"torch_log_softmax({x.to(w.dtype)}, {_over(x, dim, False)})"


def _mean_in_parts(w: Writer, items: str, axes: Sequence[int]) -> tuple[str, str]:
    """Two numbers for each row, whose difference is its mean with more digits than either has.

    The items are subtracted, since x86 can take only that operand straight from memory.
    """
    origin = w.let("origin", f"torch_origin({items}, {in_parentheses(axes)})")
    return origin, w.let("offset", f"({origin} - {items}).mean(axis={in_parentheses(axes)}, keepdims=True)")


def _spread(
    is_root: bool, w: Writer, x: Value, dims: Dims, correction: float | None, keep: bool
) -> tuple[str, str]:
    """The variance or its root, and the mean."""
    axes, items = _axes(x, dims), w.let("items", x.to(w.dtype))
    need(axes, "it has an axis of a scalar")
    origin, offset = _mean_in_parts(w, items, axes)
    mean = w.let("mean", f"{origin} - {offset}")
    # A root may be in float32's range when the squares are not.
    widening = ".astype(tw.float64)" * (is_root and x.dtype in (torch.float32, torch.bfloat16))
    rounding = w.let("rounding", f"({origin} - {mean} - {offset}){widening}")  # of the mean
    count = w.operand(math.prod(x.shape[axis] for axis in axes), w.dtype)
    if widening and x.rank - 1 not in axes:
        squares = w.let("squares", f"torch_column_squares({items}, {mean}, {in_parentheses(axes)})")
    else:
        centred = w.let("centred", f"({mean} - {items}){widening}")
        squares = w.let("squares", f"({centred} * {centred}).sum({_over(x, dims, True)})")
    freedom = f"max({count} - {w.operand(1 if correction is None else correction, w.dtype)}, 0.0)"
    excess = f"{count} * {rounding} * {rounding}"
    if not widening:  # so that a variance which overflows is infinite, not NaN
        excess = f"tw.minimum({excess}, {torch.finfo(computed_in(w.dtype)).max})"
    spread = f"(({squares} - {w.let('excess', excess)}) / {freedom})"
    spread = f"tw.sqrt{spread}" if is_root else spread
    spread += ".astype(tw.float32)" * bool(widening)
    squeezing = f".squeeze({in_parentheses(axes)})" * (not keep)
    return spread + squeezing, mean + squeezing


rule("var_mean.correction")(partial(_spread, False))
rule("std_mean.correction")(partial(_spread, True))
rule("var.correction")(lambda *arguments: _spread(False, *arguments)[0])
rule("std.correction")(lambda *arguments: _spread(True, *arguments)[0])


@rule("linalg_vector_norm")
def _norm(w: Writer, x: Value, order: float, dims: Dims, keep: bool, _dtype: object) -> str:
    items, over = _in_result_type(w, x), _over(x, dims, keep)
    formulas = {
        1: f"tw.abs({items}).sum({over})",
        2: f"tw.sqrt(({items} * {items}).sum({over}))",
        math.inf: f"tw.abs({items}).max({over})",
        -math.inf: f"tw.abs({items}).min({over})",
    }
    need(order in formulas, f"its order is {order}")
    return formulas[order]


def _scaled(w: Writer, code: str, weight: Value | None, bias: Value | None, index: str = "") -> str:
    code += f" * {weight.to(w.dtype)}{index}" if weight else ""
    return code + (f" + {bias.to(w.dtype)}{index}" if bias else "")


def _standardise(w: Writer, items: str, axes: Sequence[int], eps: float) -> tuple[str, str, str]:
    items, over = w.let("items", items), f"axis={in_parentheses(axes)}, keepdims=True"
    mean = w.let("mean", " - ".join(_mean_in_parts(w, items, axes)))
    centred = w.let("centred", f"{items} - {mean}")
    scale = w.let("scale", f"tw.rsqrt(({centred} * {centred}).mean({over}) + {w.operand(eps, w.dtype)})")
    return f"{centred} * {scale}", mean, scale


@rule("native_layer_norm")
def _layer_norm(
    w: Writer, x: Value, shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: float
) -> tuple[str, str, str]:
    normal, mean, scale = _standardise(w, x.to(w.dtype), _axes(x, range(-len(shape), 0)), eps)
    return _scaled(w, normal, weight, bias), mean, scale


@rule("_fused_rms_norm")
def _rms_norm(
    w: Writer, x: Value, shape: Sequence[Size], weight: Value | None, eps: float | None
) -> tuple[str, str]:
    items, eps = x.to(w.dtype), torch.finfo(computed_in(x.dtype)).eps if eps is None else eps
    over = _over(x, range(-len(shape), 0), True)
    scale = w.let("scale", f"tw.rsqrt(({items} * {items}).mean({over}) + {w.operand(eps, w.dtype)})")
    return _scaled(w, f"{items} * {scale}", weight, None), scale


def _by_channel(x: Value) -> str:
    return f"[:{', None' * (x.rank - 2)}]" if x.rank > 2 else ""


@rule("native_group_norm")
def _group_norm(
    w: Writer,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    _area: Size,
    groups: int,
    eps: float,
) -> tuple[str, str, str]:
    need(x.rank < 6, "it takes more than six axes")
    grouped = w.let("grouped", w.reshape(x.to(w.dtype), (batch, groups, channels // groups, *x.shape[2:])))
    normal, mean, scale = _standardise(w, grouped, range(2, x.rank + 1), eps)
    whole, each = (w.reshape("", shape) for shape in (x.shape, (batch, groups)))
    return _scaled(w, f"({normal}){whole}", weight, bias, _by_channel(x)), mean + each, scale + each


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    w: Writer,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> tuple[str, None, None]:
    index = _by_channel(x)
    scale = f"tw.rsqrt({variance.to(w.dtype)} + {w.operand(eps, w.dtype)}){index}"
    return (
        _scaled(w, f"({x.to(w.dtype)} - {mean.to(w.dtype)}{index}) * {scale}", weight, bias, index),
        None,
        None,
    )
