"""Top-k and sorting. To PyTorch NaN is the greatest number, so floats are ranked by integers that say so."""

import torch

from tilewright.torch.compiler.rules.table import rule
from tilewright.torch.compiler.writer import NATURAL, Size, Value, Writer, computed_in, need, shape_of, spell


def _carrier(x: Value) -> tuple[str, int]:
    """The integer type of a float's ranks, and its greatest value."""
    carrier = torch.int64 if x.dtype == torch.float64 else torch.int32
    return spell(carrier), torch.iinfo(carrier).max


def _ranks(w: Writer, x: Value) -> str:
    if not x.dtype.is_floating_point:
        return x.to(torch.int64 if x.dtype == torch.int64 else torch.int32)
    carrier, greatest = _carrier(x)
    items = w.let("items", x.rounded().to(x.dtype))
    size = w.let("size", f"{items}.bitcast({carrier}) & {greatest}")
    return w.let("ranks", f"tw.where(tw.isnan({items}), {greatest}, tw.where({items} < 0, -{size}, {size}))")


def _positions(w: Writer, code: str) -> Value:
    return Value(f"{code}.astype(tw.int64)", shape_of(w.result[1]), torch.int64, limits=NATURAL)


@rule("topk")
def _topk(w: Writer, x: Value, k: Size, dim: int, largest: bool, _sorted: bool) -> tuple[str, Value]:
    need(w.is_constant(k), "k is dynamic")
    how = f"{w.size(k)}, axis={dim if x.axis(dim) < x.rank - 1 else -1}"
    flip = "" if largest else "~"
    best = w.let("best", f"tw.topk({flip}{_ranks(w, x)}, {how})")
    ranks, held = w.let("ranks", f"{flip}{best}.values"), spell(computed_in(x.dtype))
    values = f"{ranks}.astype({held})"
    if x.dtype.is_floating_point:  # from the ranks, so that x need not be kept
        size = w.let("size", f"tw.abs({ranks}).bitcast({held})")
        values = f"tw.where({ranks} < 0, -{size}, {size})"
    return values, _positions(w, f"{best}.indices")


@rule("sort")
def _sort(w: Writer, x: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    if x.dtype.is_floating_point and not descending:
        keys = x.rounded().to(x.dtype)
    else:
        keys = "~" * descending + _ranks(w, x)
    order = w.let("order", f"tw.argsort({keys}, axis={x.axis(dim)})")
    return x.moved(f"tw.take_along_axis({x}, {order}, axis={x.axis(dim)})", x.shape), _positions(w, order)


rule("sort.stable")(lambda w, x, _stable, dim, descending: _sort(w, x, dim, descending))
