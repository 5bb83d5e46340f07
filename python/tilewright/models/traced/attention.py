"""Finds a decode step's attention to its cache, and puts paged attention in its place.

The trace has `cached` and `mask`, which are as long as the unknown past. The code hands them to `attend`, or
computes softmax(scale * q kᵀ + bias) v itself. Which operators it uses is read from the graph. Where they
move each item is learnt by running them on items that are all different.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

from tilewright.models.traced import plug_ins
from tilewright.models.traced.probe import Probe, upstream
from tilewright.models.traced.tracing import Tracing, is_number, name_of
from tilewright.torch.aten.tensors import Size, Unsupported, fake, need, shape_of

_RESHAPES = ("view", "_unsafe_view", "expand", "clone", "alias", "detach", "_to_copy", "unsqueeze", "squeeze")
_MOVES = (
    *_RESHAPES,
    *("t", "transpose", "permute", "slice", "select", "split", "split_with_sizes", "getitem", "cat"),
    *("repeat", "empty", "new_empty", "slice_scatter", "copy"),
)
_OTHER_KEYS = "its attention takes other keys and values than its cache has"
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
        while name_of(node) in _RESHAPES:
            node = self._same_scores(node, node.args[0])
        return node

    def _same_scores(self, node: fx.Node, operand: fx.Node) -> fx.Node:
        """`operand`, whose items must be those of `node` in the same order, with the keys last."""
        after, before = shape_of(fake(node)), shape_of(fake(operand))
        is_same = after[-1:] == before[-1:] == (self._past + 1,) and math.prod(after) == math.prod(before)
        need(is_same and fake(node).is_floating_point(), _OTHER_SCORES)
        return operand

    def _product(self, node: Any) -> tuple[Any, float]:
        """The q kᵀ of which `node` is a multiple, apart from terms that do not depend on it."""
        scale = 1.0
        while (name := name_of(node := self._before_reshapes(node))) not in ("bmm", "baddbmm"):
            scores = [x for x in node.args if isinstance(x, fx.Node) and x in self._from_cache]
            need(len(scores) == 1 and not node.kwargs, _OTHER_SCORES)
            is_first, other = node.args[0] is scores[0], node.args[-1]
            if name in ("mul", "div") and is_first and isinstance(other, int | float):
                scale = scale * other if name == "mul" else scale / other
            elif name == "maximum":  # with the least float, so that the sum of two masks is finite
                need(is_first and bool((self._probe(_FEW, {})(other) < -_HIDDEN).all()), _OTHER_SCORES)
            else:
                need(name in ("add", "where") or (name == "masked_fill" and is_first), _OTHER_SCORES)
            node = self._same_scores(node, scores[0])
        return node, scale * node.kwargs.get("alpha", 1)

    def _probe(self, keys: int, values: dict[fx.Node, Tensor]) -> Probe:
        return Probe({self._rows: _ROWS, self._past: keys - 1}, values.get)

    def _bias(self, scores: fx.Node, product: Any, heads: int) -> tuple[int | None, Tensor | None]:
        """The window and ALiBi's slopes, from what the scores are where q kᵀ is 0."""
        self.longest = min(self.longest or _MANY, _MANY)
        windows: set[int | None] = set()

        def evaluated(visible: Tensor) -> Tensor:
            def source(node: fx.Node) -> Tensor | None:
                if node.target is plug_ins.mask:
                    windows.add(_window(node))
                    return torch.where(visible, 0.0, torch.finfo(fake(node).dtype).min)
                if node is not product:
                    return None
                added = probe(product.args[0]) * product.kwargs.get("beta", 1) if product.args[2:] else 0
                return torch.zeros(probe.shape(node), device="cpu") + added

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
        keys, values, up = self._sources(k, v, transposed)
        layer: Any = keys.args[2]
        use = self.uses.setdefault(layer, Use(scores.window, up is not None, False))
        need(values.args[2] == layer and use.is_latent == (up is not None), _OTHER_KEYS)
        use.window = use.window and scores.window and max(use.window, scores.window)
        use.has_slopes |= scores.slopes is not None
        insert = partial(self._tracing.insert, node)
        batch = [self._inputs[name] for name in ("cu_seqlens", "seqlens", "block_table")]
        if up is None:
            slopes = None if scores.slopes is None else self._tracing.constant(node, scores.slopes)
            pools = self._pool(node, keys), self._pool(node, values)
            operands = *pools, *batch, scores.scale, scores.window, scores.soft_cap, scores.sinks, slopes
        else:
            need(
                scores.window is scores.soft_cap is scores.sinks is scores.slopes is None,
                "its latent attention has a window, a soft cap, sinks or ALiBi",
            )
            weight = up.args[0] if name_of(up) == "t" else insert(torch.t, up)
            operands = self._pool(node, keys, values), weight, *batch, scores.scale

        def attention(q: Tensor, page: Tensor, *operands: Any) -> Tensor:
            operator = plug_ins.attention if up is None else plug_ins.latent_attention
            out: Tensor = operator(q.reshape(page.shape[0], -1, q.shape[-1]), *operands)
            return out.reshape(*q.shape[:-1], out.shape[-1]).to(fake(node).dtype) if transposed else out

        node.replace_all_uses_with(insert(attention, q, self._inputs["page"], *operands))

    def _pool(self, before: fx.Node, *parts: Any) -> fx.Node:
        """Of the `cached` nodes' rows, side by side."""

        def store(page: Tensor, row: Tensor, *new: Tensor) -> Tensor:
            rows = new[0] if len(new) == 1 else torch.cat([x[:, 0] for x in new], dim=-1)
            pool: Tensor = plug_ins.store(rows, page, row, parts[0].args[3])
            return pool

        if parts not in self._pools:
            places, new = (self._inputs["page"], self._inputs["row"]), [part.args[0] for part in parts]
            self._pools[parts] = self._tracing.insert(before, store, *places, *new)
        return self._pools[parts]

    def _sources(self, k: Any, v: Any, transposed: bool) -> tuple[fx.Node, fx.Node, Any]:
        """The cached keys and values. Or c, r and W, if the keys are [UK c; r], and [UK; UV] is Wᵀ."""
        if k.target is v.target is plug_ins.cached:
            return k, v, None
        of_keys, of_values = self._moved_from(k), self._moved_from(v)
        need(len(of_values) == 1, _OTHER_KEYS)
        [source] = of_values
        is_latent = name_of(source) == "mm" and source in of_keys
        parts = [*self._moved_from(source.args[0]), *of_keys - {source}] if is_latent else [*of_keys, source]
        need(len(parts) == 2 and all(part.target is plug_ins.cached for part in parts), _OTHER_KEYS)

        labels: dict[fx.Node, Tensor] = {}
        probe = self._probe(_FEW, labels)
        for node in {*parts, source}:
            first, shape = sum(x.numel() for x in labels.values()), probe.shape(node)
            labels[node] = torch.arange(first, first + math.prod(shape), dtype=torch.float64).view(shape)
        keys, values = probe(k).mT if transposed else probe(k), probe(v)
        keys, values = (x.reshape(_ROWS, -1, _FEW, x.shape[-1]) for x in (keys, values))
        heads, (a, b) = keys.shape[1], (labels[part] for part in parts)
        if not is_latent:
            expected = [x.repeat_interleave(heads // a.shape[1], dim=1) for x in (a, b)]
            need(torch.equal(keys, expected[0]) and torch.equal(values, expected[1]), _OTHER_KEYS)
            return parts[0], parts[1], None
        up = source.args[1]
        need(a.shape[1] == b.shape[1] == 1 and fake(parts[0]).dtype == fake(parts[1]).dtype, _OTHER_KEYS)
        need(all(isinstance(size, int) for size in shape_of(fake(up))), _OTHER_KEYS)
        need(torch.equal(probe(source.args[0]), a.flatten(0, 2)), _OTHER_KEYS)
        both, plain = labels[source].view(_ROWS, _FEW, heads, -1).transpose(1, 2), keys.shape[3] - b.shape[3]
        expanded = torch.cat([both[..., :plain], b.expand(-1, heads, -1, -1)], dim=-1)
        need(torch.equal(keys, expanded) and torch.equal(values, both[..., plain:]), _OTHER_KEYS)
        return parts[0], parts[1], up

    def _moved_from(self, node: fx.Node) -> set[Any]:
        """What it has its items from. Each step has every key, so one probe stands for all lengths."""
        steps, sources = upstream([node], _MOVES)
        exact = {torch.float32, torch.float64} | {fake(source).dtype for source in sources}
        for x in tree_leaves([fake(step) for step in steps]):
            each = (math.prod(shape_of(x)) / (self._rows * (self._past + 1))).cancel()
            need(each.is_Integer and x.dtype in exact, _OTHER_KEYS)
        return sources


def _window(mask: Any) -> int | None:
    is_causal, window = mask.args[3:]
    if not is_causal:
        raise Unsupported(_OTHER_MASK)
    return None if window is None else int(window)
