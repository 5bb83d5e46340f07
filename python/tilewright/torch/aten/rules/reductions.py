"""Reductions, scans, softmax and norms."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from tilewright.torch.aten.context import NATURAL, Context, Value
from tilewright.torch.aten.graph import Kind, Node, built_in, helper, named, tw
from tilewright.torch.aten.rules.pointwise import converted
from tilewright.torch.aten.rules.table import rule
from tilewright.torch.aten.rules.views import spread
from tilewright.torch.aten.tensors import MOST_AXES, Size, computed_in, need

Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Value, dims: Dims) -> tuple[int, ...]:
    """To PyTorch, none at all are all of them."""
    return tuple(
        sorted({x.axis(dim) for dim in ([dims] if isinstance(dims, int) else dims or range(x.rank))})
    )


def _over(x: Value, dims: Dims, keep: bool) -> dict[str, Any]:
    """A reduction's keywords, as a person would write them."""
    axes = _axes(x, dims)
    if len(axes) == x.rank != 1 and not keep:
        return {}
    return _keywords(-1 if axes == (x.rank - 1,) else axes[0] if len(axes) == 1 else axes, keep)


def _keywords(axis: object, keep: bool) -> dict[str, Any]:
    return {"axis": axis, "keepdims": True} if keep else {"axis": axis}


def _as_result(cx: Context, total: Node) -> Node:
    """Our sums and products of integers are int64."""
    return total if cx.dtype.is_floating_point or cx.dtype == torch.int64 else total.astype(cx.dtype)


def _in_result_type(cx: Context, x: Value) -> Node:
    return (x if computed_in(cx.dtype) == computed_in(x.dtype) else converted(x, cx.dtype)).to(cx.dtype)


def positions(cx: Context, indices: Node) -> Value:
    return Value(indices.astype(torch.int64), cx.shape, torch.int64, limits=NATURAL)


@rule("sum.dim_IntList")
def _sum(cx: Context, x: Value, dims: Dims = None, keep: bool = False, _dtype: object = None) -> Node:
    return _as_result(cx, _in_result_type(cx, x).sum(**_over(x, dims, keep)))


@rule("mean.dim")
def _mean(cx: Context, x: Value, dims: Dims = None, keep: bool = False, _dtype: object = None) -> Node:
    mean: Node = _in_result_type(cx, x).mean(**_over(x, dims, keep))
    return mean


@rule("prod.dim_int")
def _prod(cx: Context, x: Value, dim: int | None = None, keep: bool = False, _dtype: object = None) -> Node:
    return _as_result(cx, _in_result_type(cx, x).prod(**_over(x, dim, keep)))


rule("prod")(lambda cx, x, _dtype: _prod(cx, x))
rule("sum")(lambda cx, x, _dtype: _sum(cx, x))
rule("mean")(lambda cx, x, _dtype: _mean(cx, x))


def _extreme(method: str, cx: Context, x: Value, dims: Dims = None, keep: bool = False) -> Node:
    method = {"max": "any", "min": "all"}[method] if x.dtype == torch.bool else method
    return Node(Kind.METHOD, method, x.to(x.dtype), **_over(x, dims, keep))


def _quantified(method: str, cx: Context, x: Value, dims: Dims = None, keep: bool = False) -> Node:
    need(dims != [], "it reduces no axis")
    holds = Node(Kind.METHOD, method, x.rounded().to(torch.bool), **_over(x, dims, keep))
    return holds if cx.dtype == torch.bool else holds.astype(cx.dtype)


def _position(method: str, cx: Context, x: Value, dim: int | None, keep: bool) -> Value:
    items = x.rounded().to(torch.uint8 if x.dtype == torch.bool else x.dtype)
    axis = None if dim is None else x.axis(dim)
    return positions(cx, Node(Kind.METHOD, f"arg{method}", items, **_keywords(axis, keep)))


def _with_position(method: str, cx: Context, x: Value, dim: int, keep: bool) -> tuple[Node, Value]:
    return _extreme(method, cx, x, dim, keep), _position(method, cx, x, dim, keep)


for _name in ("max", "min"):
    rule(f"a{_name} {_name}")(partial(_extreme, _name))
    rule(f"arg{_name}")(partial(_position, _name))
    rule(f"{_name}.dim")(partial(_with_position, _name))
for _name in ("any", "all"):
    rule(f"{_name} {_name}.dim {_name}.dims")(partial(_quantified, _name))


@rule("logsumexp")
def _logsumexp(cx: Context, x: Value, dims: Dims, keep: bool) -> Node:
    return tw.logsumexp(x.to(cx.dtype), **_over(x, dims, keep))


def _running(method: str, cx: Context, x: Value, dim: int, _dtype: object) -> Node:
    return _as_result(cx, Node(Kind.METHOD, method, _in_result_type(cx, x), axis=x.axis(dim)))


def _running_extreme(function: Callable[..., Node], cx: Context, x: Value, dim: int) -> tuple[Node, Value]:
    """The index is that of the latest item to equal the extreme, or of the latest NaN."""
    axis, items = x.axis(dim), named("items", x.rounded().to(x.dtype))
    extreme = named("extreme", function(items, axis=axis))
    places = spread(tw.arange(cx.size(x.shape[axis])), x.rank - 1 - axis)
    records = named("records", tw.where((items == extreme) | tw.isnan(items), places, 0))
    return extreme, positions(cx, tw.cummax(records, axis=axis))


for _name in ("cumsum", "cumprod"):
    rule(_name)(partial(_running, _name))
for _name in ("cummax", "cummin"):
    rule(_name)(partial(_running_extreme, getattr(tw, _name)))


def _softmax(function: Callable[..., Node], cx: Context, x: Value, dim: int, _type: object) -> Node:
    """The helpers put NaN in as a factor of the row, which keeps a softmax online."""
    return function(x.to(cx.dtype), **_over(x, dim, False))


rule("_softmax")(partial(_softmax, helper.torch_softmax))
rule("_safe_softmax")(partial(_softmax, helper.torch_safe_softmax))
rule("_log_softmax")(partial(_softmax, helper.torch_log_softmax))


def _mean_in_parts(items: Node, axes: tuple[int, ...]) -> tuple[Node, Node]:
    """Two numbers for each row, whose difference is its mean with more digits than either has.

    The items are subtracted, since x86 can take only that operand straight from memory.
    """
    origin = named("origin", helper.torch_origin(items, axes))
    return origin, named("offset", (origin - items).mean(axis=axes, keepdims=True))


def _spread(
    is_root: bool, cx: Context, x: Value, dims: Dims, correction: float | None, keep: bool
) -> tuple[Node, Node]:
    """The variance or its root, and the mean."""
    axes, items = _axes(x, dims), named("items", x.to(cx.dtype))
    need(axes, "it has an axis of a scalar")
    origin, offset = _mean_in_parts(items, axes)
    mean = named("mean", origin - offset)
    # A root may be in float32's range when the squares are not.
    is_widened = is_root and x.dtype in (torch.float32, torch.bfloat16)

    def widened(y: Node) -> Node:
        return y.astype(torch.float64) if is_widened else y

    rounding = named("rounding", widened(origin - mean - offset))  # of the mean
    if is_widened and x.rank - 1 not in axes:
        squares = named("squares", helper.torch_column_squares(items, mean, axes))
    else:
        centred = named("centred", widened(mean - items))
        squares = named("squares", (centred * centred).sum(**_over(x, dims, True)))
    count = cx.operand(math.prod(x.shape[axis] for axis in axes))
    excess = count * rounding * rounding
    if not is_widened:  # so that a variance which overflows is infinite, not NaN
        excess = tw.minimum(excess, torch.finfo(computed_in(cx.dtype)).max)
    freedom = count - cx.operand(1 if correction is None else correction)
    freedom = built_in.max(freedom, 0.0) if isinstance(freedom, Node) else max(freedom, 0.0)
    result = (squares - named("excess", excess)) / freedom
    result = tw.sqrt(result) if is_root else result
    result = result.astype(torch.float32) if is_widened else result
    return (result, mean) if keep else (result.squeeze(axes), mean.squeeze(axes))


rule("var_mean.correction")(partial(_spread, False))
rule("std_mean.correction")(partial(_spread, True))
rule("var.correction")(lambda *arguments: _spread(False, *arguments)[0])
rule("std.correction")(lambda *arguments: _spread(True, *arguments)[0])


@rule("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype")
def _norm(
    cx: Context, x: Value, order: float | None, dims: Dims = None, keep: bool = False, _dtype: object = None
) -> Node:
    need(isinstance(order, int | float | None), "its order is dynamic")
    items, over = _in_result_type(cx, x), _over(x, dims, keep)
    if order is None or order == 2:
        return tw.sqrt((items * items).sum(**over))
    formulas: dict[float, Node] = {
        0: (x.rounded() != 0).sum(**over).astype(computed_in(cx.dtype)),
        1: tw.abs(items).sum(**over),
        math.inf: tw.abs(items).max(**over),
        -math.inf: tw.abs(items).min(**over),
    }
    return (
        formulas[order] if order in formulas else (tw.abs(items) ** float(order)).sum(**over) ** (1 / order)
    )


rule("norm.ScalarOpt_dtype")(lambda cx, x, order, _dtype: _norm(cx, x, order))


def _scaled(cx: Context, y: Node, weight: Value | None, bias: Value | None, inner_axes: int = 0) -> Node:
    y = y if weight is None else y * spread(weight.to(cx.dtype), inner_axes)
    return y if bias is None else y + spread(bias.to(cx.dtype), inner_axes)


def _standardise(cx: Context, items: Node, axes: tuple[int, ...], eps: float) -> tuple[Node, Node, Node]:
    origin, offset = _mean_in_parts(named("items", items), axes)
    mean = named("mean", origin - offset)
    centred = named("centred", items - mean)
    scale = named("scale", tw.rsqrt((centred * centred).mean(axis=axes, keepdims=True) + cx.operand(eps)))
    return centred * scale, mean, scale


@rule("native_layer_norm")
def _layer_norm(
    cx: Context, x: Value, shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Node, Node, Node]:
    normal, mean, scale = _standardise(cx, x.to(cx.dtype), _axes(x, range(-len(shape), 0)), eps)
    return _scaled(cx, normal, weight, bias), mean, scale


@rule("_fused_rms_norm")
def _rms_norm(
    cx: Context, x: Value, shape: Sequence[Size], weight: Value | None, eps: float | None
) -> tuple[Node, Node]:
    items, eps = x.to(cx.dtype), torch.finfo(computed_in(x.dtype)).eps if eps is None else eps
    over = _over(x, range(-len(shape), 0), True)
    scale = named("scale", tw.rsqrt((items * items).mean(**over) + cx.operand(eps)))
    return _scaled(cx, items * scale, weight, None), scale


@rule("native_group_norm")
def _group_norm(
    cx: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    _area: Size,
    groups: int,
    eps: float,
) -> tuple[Node, Node, Node]:
    need(x.rank < MOST_AXES, "it takes more than six axes")
    grouped = named("grouped", cx.reshape(x.to(cx.dtype), (batch, groups, channels // groups, *x.shape[2:])))
    normal, mean, scale = _standardise(cx, grouped, tuple(range(2, x.rank + 1)), eps)
    result = _scaled(cx, cx.reshape(normal, x.shape), weight, bias, x.rank - 2)
    return result, cx.reshape(mean, (batch, groups)), cx.reshape(scale, (batch, groups))


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    cx: Context,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> tuple[Node, None, None]:
    """One scale and one shift for each channel, as PyTorch works it out."""
    scale = named("scale", _scaled(cx, tw.rsqrt(variance.to(cx.dtype) + cx.operand(eps)), weight, None))
    shift = named("shift", _scaled(cx, -mean.to(cx.dtype) * scale, None, bias))
    return x.to(cx.dtype) * spread(scale, x.rank - 2) + spread(shift, x.rank - 2), None, None
