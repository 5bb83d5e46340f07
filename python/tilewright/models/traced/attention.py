"""Finds a decode step's attention to its cache, and puts paged attention in its place.

The trace has `cached` and `mask`, which are as long as the unknown past. The code hands them to `attend`, or
computes softmax(scale * q kᵀ + bias) v itself. That form is read from the graph, and the bias is probed.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from tilewright.models.traced import plug_ins
from tilewright.models.traced.keys import OTHER_KEYS, Source, find_source
from tilewright.models.traced.probe import RESHAPES, Probe
from tilewright.models.traced.tracing import Tracing, is_number, name_of
from tilewright.torch.aten.tensors import Size, fake, need, shape_of

_OTHER_SCORES = "its own attention is not softmax(scale * q kᵀ + mask) v"
_OTHER_MASK = "its mask is neither causal nor a sliding window"

_ROWS, _FEW, _MANY = 2, 7, 2**15  # the requests of a probe, and its keys
_HIDDEN = 5e3  # a score this much below another has no weight


@dataclass
class Use:
    """How attention reads one layer of the cache."""

    window: int | None
    is_latent: bool
    has_slopes: bool


@dataclass
class _Scores:
    scale: float | None
    window: int | None
    slopes: Tensor | None = None
    soft_cap: float | None = None
    sinks: fx.Node | None = None


class Paging:
    """`longest` is the most keys that the result is known to be right for."""

    def __init__(
        self, tracing: Tracing, module: fx.GraphModule, rows: Size, past: Size, longest: int | None
    ) -> None:
        self._tracing, self._module, self._rows, self._past = tracing, module, rows, past
        self._inputs = {node.meta["input"]: node for node in module.graph.find_nodes(op="placeholder")}
        self._batch = [self._inputs[name] for name in ("cu_seqlens", "seqlens", "block_table")]
        self._pools: dict[tuple[fx.Node, ...], fx.Node] = {}
        self._from_cache: set[fx.Node] = set()
        self.uses: dict[int, Use] = {}  # by the layer's index
        self.longest = longest

    def run(self) -> None:
        graph = self._module.graph
        for node in list(graph.nodes):
            if node.target is plug_ins.attend:
                self._handed_over(node)
            elif node.target is plug_ins.cached or not self._from_cache.isdisjoint(node.all_input_nodes):
                if self._is_long(node):
                    self._from_cache.add(node)
                elif not is_number(node):
                    self._own(node)
        graph.eliminate_dead_code()

    def _is_long(self, node: fx.Node) -> bool:
        tensors = [x for x in tree_leaves(fake(node)) if isinstance(x, Tensor)]
        return any(not isinstance(n, int) and n.has(self._past) for x in tensors for n in shape_of(x))

    def _handed_over(self, node: Any) -> None:
        q, k, v, mask, scale, soft_cap, sinks = node.args
        if mask.target is plug_ins.mask:
            scores = _Scores(scale, _window(mask), None, soft_cap, sinks)
        else:
            need(fake(mask).ndim == 4 and fake(mask).is_floating_point(), _OTHER_MASK)
            scores = _Scores(scale, *self._bias(mask, None, int(fake(q).shape[1])), soft_cap, sinks)
        self._replace(node, q, k, v, scores, transposed=False)

    def _own(self, node: Any) -> None:
        """`node` is the first that sums over the keys."""
        need(name_of(node) == "bmm", _OTHER_SCORES)
        softmax: Any = self._before_reshapes(node.args[0])
        need(name_of(softmax) in ("_softmax", "_safe_softmax"), _OTHER_SCORES)
        need(softmax.args[1] in (-1, fake(softmax).ndim - 1), _OTHER_SCORES)
        product, scale = self._product(softmax.args[0])
        need(shape_of(fake(product))[:2] == shape_of(fake(node))[:2], _OTHER_SCORES)
        heads = math.prod(shape_of(fake(product))[:2]) / self._rows
        q, k = product.args[-2:]
        need(heads.is_Integer and not self._is_long(q), _OTHER_SCORES)
        scores = _Scores(scale, *self._bias(softmax.args[0], product, int(heads)))
        self._replace(node, q, k, node.args[1], scores, transposed=True)

    def _before_reshapes(self, node: Any) -> Any:
        while name_of(node) in RESHAPES:
            node = self._same_scores(node, node.args[0])
        return node

    def _same_scores(self, node: fx.Node, operand: fx.Node) -> fx.Node:
        """`operand`, whose items must be those of `node` in the same order, with the keys last."""
        after, before = shape_of(fake(node)), shape_of(fake(operand))
        is_same = after[-1:] == before[-1:] == (self._past + 1,) and _items(node) == _items(operand)
        need(is_same and fake(node).is_floating_point(), _OTHER_SCORES)
        return operand

    def _product(self, node: Any) -> tuple[Any, float]:
        """The q kᵀ of which `node` is a multiple, apart from terms that do not depend on it."""
        scale = 1.0
        while (name := name_of(node := self._before_reshapes(node))) not in ("bmm", "baddbmm"):
            scores = [x for x in node.args if isinstance(x, fx.Node) and x in self._from_cache]
            need(len(scores) == 1 and not node.kwargs, _OTHER_SCORES)
            is_first = node.args[0] is scores[0]
            if name in ("mul", "div") and is_first and isinstance(number := node.args[-1], int | float):
                scale = scale * number if name == "mul" else scale / number
            elif name == "maximum":  # with the least float, so that the sum of two masks is finite
                floor = Probe({self._rows: _ROWS, self._past: _FEW}, lambda _: None)
                need(is_first and bool((floor(node.args[1]) < -_HIDDEN).all()), _OTHER_SCORES)
            else:
                need(name in ("add", "where") or (name == "masked_fill" and is_first), _OTHER_SCORES)
            node = self._same_scores(node, scores[0])
        return node, scale * node.kwargs.get("alpha", 1)

    def _bias(self, scores: fx.Node, product: Any, heads: int) -> tuple[int | None, Tensor | None]:
        """The window and ALiBi's slopes, from what the scores are where q kᵀ is 0."""
        self.longest = min(self.longest or _MANY, _MANY)
        windows: set[int | None] = set()
        terms, beta = ((), 1) if product is None else (product.args[:-2], product.kwargs.get("beta", 1))

        def evaluated(visible: Tensor) -> Tensor:
            def source(node: fx.Node) -> Tensor | None:
                if node.target is plug_ins.mask:
                    windows.add(_window(node))
                    return (~visible).double() * torch.finfo(fake(node).dtype).min
                if node is not product:
                    return None
                added = sum(probe(term) * beta for term in terms)
                return torch.zeros(probe.shape(node), dtype=torch.float64) + added

            probe = Probe({self._rows: _ROWS, self._past: visible.shape[-1] - 1}, source)
            bias: Tensor = probe(scores)
            shape = _ROWS, heads, 1, visible.shape[-1]
            bias = bias.expand(shape) if product is None else bias.reshape(shape)
            return bias - bias[..., -1:]

        visible = torch.arange(_FEW) != torch.arange(_ROWS).view(-1, 1, 1, 1)
        few, many = evaluated(visible), evaluated(torch.ones(_ROWS, 1, 1, self.longest, dtype=torch.bool))
        need(len(windows) == 1 and bool(((few > -_HIDDEN) == visible).all()), _OTHER_MASK)
        slopes = -many[0, :, 0, -2]
        for bias, seen in (few, visible), (many, True):
            expected = slopes[:, None, None] * torch.arange(1 - bias.shape[-1], 1)
            is_close = torch.isclose(bias, expected, rtol=1e-6, atol=1e-9)
            need((is_close == seen).all(), "its attention has a bias other than ALiBi")
        return windows.pop(), slopes.float() if slopes.any() else None

    def _replace(
        self, node: fx.Node, q: fx.Node, k: fx.Node, v: fx.Node, scores: _Scores, transposed: bool
    ) -> None:
        """With `transposed`, k is [rows * heads, size, keys], and otherwise [rows, heads, keys, size]."""
        source = find_source(k, v, transposed, self._rows, self._past)
        insert = partial(self._tracing.insert, node)
        is_latent, layer = source.up is not None, source.keys.args[2]
        use = self.uses.setdefault(layer, Use(scores.window, is_latent, False))
        need(source.values.args[2] == layer and use.is_latent == is_latent, OTHER_KEYS)
        use.window = use.window and scores.window and max(use.window, scores.window)
        use.has_slopes |= scores.slopes is not None
        queries = insert(_by_head, q, self._inputs["page"]) if transposed else q
        out = (self._latent if is_latent else self._paged)(node, queries, source, scores)
        node.replace_all_uses_with(insert(_like, out, q, fake(node).dtype) if transposed else out)

    def _paged(self, before: fx.Node, q: fx.Node, source: Source, scores: _Scores) -> Any:
        insert = partial(self._tracing.insert, before)
        slopes = None if scores.slopes is None else self._tracing.constant(before, scores.slopes)
        options = *self._batch, scores.scale, scores.window, scores.soft_cap, scores.sinks, slopes
        pools = self._pool(before, source.keys), self._pool(before, source.values)
        if source.runs is None:
            return insert(plug_ins.attention, q, *pools, *options)
        need(slopes is None and scores.sinks is None, OTHER_KEYS)
        counts = [count for _, _, count in source.runs]

        def by_runs(q: Tensor, keys: Tensor, values: Tensor, *options: Any) -> Tensor:
            queries = q.split_with_sizes([count * q.shape[1] // sum(counts) for count in counts], dim=1)
            results = [
                plug_ins.attention(own, keys[:, :, k : k + n], values[:, :, v : v + n], *options)
                for own, (k, v, n) in zip(queries, source.runs or (), strict=True)
            ]
            return torch.cat(results, dim=1)

        return insert(by_runs, q, *pools, *options)

    def _latent(self, before: fx.Node, q: fx.Node, source: Source, scores: _Scores) -> Any:
        is_plain = all(x is None for x in (scores.window, scores.soft_cap, scores.sinks, scores.slopes))
        need(is_plain, "its latent attention has a window, a soft cap, sinks or ALiBi")
        need(fake(q).shape[1] == source.heads, OTHER_KEYS)
        insert = partial(self._tracing.insert, before)
        weight = source.up.args[0] if name_of(source.up) == "t" else insert(torch.t, source.up)
        pool = self._pool(before, source.keys, source.values)
        return insert(plug_ins.latent_attention, q, pool, weight, *self._batch, scores.scale)

    def _pool(self, before: fx.Node, *parts: Any) -> fx.Node:
        """Of the `cached` nodes' rows, side by side."""
        if parts not in self._pools:
            insert, new = partial(self._tracing.insert, before), [part.args[0] for part in parts]
            rows = insert(_side_by_side, *new) if new[1:] else new[0]
            places = self._inputs["page"], self._inputs["row"]
            self._pools[parts] = insert(plug_ins.store, rows, *places, parts[0].args[3])
        return self._pools[parts]


def _by_head(q: Tensor, rows: Tensor) -> Tensor:
    return q.reshape(rows.shape[0], -1, q.shape[-1])


def _like(out: Tensor, q: Tensor, dtype: torch.dtype) -> Tensor:
    return out.reshape(*q.shape[:-1], out.shape[-1]).to(dtype)


def _side_by_side(c: Tensor, r: Tensor) -> Tensor:
    return torch.cat([c[:, 0], r[:, 0]], dim=-1)


def _items(node: fx.Node) -> Size:
    return math.prod(shape_of(fake(node)))


def _window(mask: Any) -> int | None:
    is_causal, window = mask.args[3:]
    need(is_causal, _OTHER_MASK)
    return None if window is None else int(window)
