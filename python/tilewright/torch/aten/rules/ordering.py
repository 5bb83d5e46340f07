"""Top-k, sorting and searching. To PyTorch NaN is the greatest number, so floats are ranked by integers."""

import torch

from tilewright.torch.aten.context import NATURAL, Context, Value
from tilewright.torch.aten.graph import Kind, Node, named, tw
from tilewright.torch.aten.rules.reductions import positions
from tilewright.torch.aten.rules.table import rule
from tilewright.torch.aten.tensors import Size, computed_in, need


def _ranks(x: Value) -> Node:
    carrier = torch.int64 if x.dtype.itemsize == 8 else torch.int32
    if not x.dtype.is_floating_point:
        return x.to(carrier)
    items, greatest = named("items", x.rounded().to(x.dtype)), torch.iinfo(carrier).max
    size = named("size", items.bitcast(carrier) & greatest)
    return named("ranks", tw.where(tw.isnan(items), greatest, tw.where(items < 0, -size, size)))


@rule("topk")
def _topk(cx: Context, x: Value, k: Size, dim: int, largest: bool, _sorted: bool) -> tuple[Node, Value]:
    need(cx.is_constant(k), "k is dynamic")
    axis = dim if x.axis(dim) < x.rank - 1 else -1
    best = named("best", tw.topk(_ranks(x), cx.size(k), axis=axis, **({} if largest else {"largest": False})))
    ranks, indices = (Node(Kind.ATTRIBUTE, part, best) for part in ("values", "indices"))
    named("ranks", ranks)
    if not x.dtype.is_floating_point:
        return ranks.astype(x.dtype), positions(cx, indices)
    size = named("size", tw.abs(ranks).bitcast(computed_in(x.dtype)))  # so that x need not be kept
    return tw.where(ranks < 0, -size, size), positions(cx, indices)


@rule("sort")
def _sort(cx: Context, x: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    keys = _ranks(x) if descending else x.rounded().to(x.dtype)
    order = named("order", tw.argsort(keys, axis=x.axis(dim), **({"descending": True} if descending else {})))
    return x.moved(tw.take_along_axis(x, order, axis=x.axis(dim)), x.shape), positions(cx, order)


rule("sort.stable")(lambda cx, x, _stable, dim, descending: _sort(cx, x, dim, descending))


@rule("searchsorted.Tensor")
def _search(
    cx: Context,
    ascending: Value,
    x: Value,
    _int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    need(sorter is None, "it has a sorter")
    need(ascending.dtype == x.dtype, "its operands differ in type")
    options = {"side": "right"} if right or side == "right" else {}
    found = tw.searchsorted(ascending.rounded(), x.rounded(), **options)
    return Value(found.astype(cx.dtype), cx.shape, cx.dtype, limits=NATURAL)


rule("bucketize.Tensor")(lambda cx, x, boundaries, *options: _search(cx, boundaries, x, *options))
