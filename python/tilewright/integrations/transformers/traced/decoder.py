"""A causal model's step, from token ids to logits, on packed tokens and a paged cache.

The model's code is traced as a decode step of a batch. Rows of a batch do not affect each other, so they can
as well be any tokens of any requests: only attention has to know, and that is ours.
"""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from tilewright.integrations.transformers import replacing
from tilewright.integrations.transformers.inference import inferred
from tilewright.integrations.transformers.padded import PaddedCall
from tilewright.integrations.transformers.paged_cache import PagedLayers
from tilewright.integrations.transformers.releases import STATEFUL_LAYERS
from tilewright.integrations.transformers.traced import mixers, plug_ins  # noqa: F401
from tilewright.integrations.transformers.traced.cache import KNOWN_LAYERS, TracedCache, current_cache
from tilewright.integrations.transformers.traced.kept import Kept
from tilewright.integrations.transformers.traced.mixing import Mixing
from tilewright.integrations.transformers.traced.pages import copy_to_pages
from tilewright.integrations.transformers.traced.positions import (
    Counting,
    counts_padding,
    find_counting,
    positions_of,
)
from tilewright.integrations.transformers.traced.rebinding import rebind
from tilewright.integrations.transformers.traced.rope import fix_frequencies
from tilewright.integrations.transformers.traced.steps import Sizes, Steps
from tilewright.integrations.transformers.traced.twin import by_name, make_twin, unchanged
from tilewright.models.batch import Batch
from tilewright.models.traced.attention import Paging
from tilewright.models.traced.columns import count_for_each_token
from tilewright.models.traced.pairs import make_real
from tilewright.models.traced.program import Program, Step
from tilewright.models.traced.tail import keep_rows_early
from tilewright.models.traced.tracing import Tracing, check_rows_apart, deciding_bound, failures
from tilewright.torch.aten.tensors import Unsupported, need, size_of

_T = TypeVar("_T")

_LEAST_BOUND = 16  # a step that serves no more columns than this is not worth having


@dataclass
class Facts:
    layers: list[Kept]
    counting: Counting | None
    output: type[Any]
    fields: list[str]  # of the output, for the step's results
    cache_field: str
    longest: int | None = None  # the most columns, cached and new, that the step is right for
    has_slopes: bool = False  # ALiBi's
    rope_limit: int | None = None  # a call with a position from here on needs the step that `is_long`


def is_decoder(model: Any) -> bool:
    config = model.config.get_text_config()
    is_causal = model.can_generate() or (model.base_model is model and getattr(config, "is_decoder", True))
    return is_causal and hasattr(config, "use_cache") and not model.config.is_encoder_decoder


def _cache_parameter(model: Any) -> str:
    """Releases of transformers and remote code differ."""
    return "cache" if "cache" in inspect.signature(type(model).forward).parameters else "past_key_values"


def _takes_positions(model: Any) -> bool:
    parameters = inspect.signature(type(model).forward).parameters.values()
    return any(each.name == "position_ids" or each.kind is each.VAR_KEYWORD for each in parameters)


def _trace(
    model: Any,
    weights: Sequence[Tensor],
    examples: dict[str, Tensor],
    sizes: Sizes,
    is_long: bool | None = None,
) -> Program[Facts]:
    """If the code branches on the length of its cache, the step is for the lengths before that.

    RoPE that changes with the length is Unsupported, unless `is_long` says which side of its limit to take.
    """
    longest = None
    for _ in range(3):
        tracing = Tracing()
        past = tracing.unknown(below=longest)
        try:
            return _trace_once(model, weights, examples, sizes, is_long, tracing, past, longest)
        except Unsupported as failure:
            if (bound := deciding_bound(failure, past)) is None:
                raise
        if (longest := bound) < _LEAST_BOUND:
            break
    raise Unsupported("it branches on the length of its cache")


def _trace_once(
    model: Any,
    weights: Sequence[Tensor],
    examples: dict[str, Tensor],
    sizes: Sizes,
    is_long: bool | None,
    tracing: Tracing,
    past: torch.SymInt,
    longest: int | None,
) -> Program[Facts]:
    cache_parameter = _cache_parameter(model)
    count, requests = tracing.size("tokens", sizes["tokens"]), tracing.size("requests", 2)
    given = {name: tracing.empty(count, 1, *x.shape[2:], dtype=x.dtype) for name, x in examples.items()}
    if not _takes_positions(model):
        del given["position_ids"]
    paging = {
        "cu_seqlens": tracing.empty(tracing.size("offsets", 3)),
        "seqlens": tracing.empty(requests),
        "block_table": tracing.empty(requests, tracing.size("width", 2)),
        "slots": tracing.empty(requests, tracing.size("drafts", 2)),
        "page": tracing.empty(count),
        "row": tracing.empty(count),
        "columns": tracing.empty(count, 1),
    }
    kept = tracing.empty(tracing.size("kept", 2))
    with failures():
        cache = TracedCache(model.config, past, paging["page"])
    fakes = [tracing.like(weight) for weight in weights]
    twin = make_twin(
        model, dict(zip(map(id, weights), fakes, strict=True)), attn=plug_ins.NAME, experts=plug_ins.NAME
    )
    mixing = Mixing(paging)
    with failures():
        rope_limit = None if is_long is None else fix_frequencies(twin, is_long)
        if replacements := [*(replacing.BUILT_IN if _has_state(cache) else ()), *replacing.OTHERS.values()]:
            rebind(twin, replacements, mixing)
    output: Any = None

    def choose(_head: object, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return only_kept(args[0]), *args[1:]

    def only_kept(x: Tensor) -> Tensor:
        rows = size_of(x.shape[0])
        need(rows in (size_of(count), size_of(kept.shape[0])), "it makes other rows than it has tokens")
        return x.index_select(0, kept) if rows == size_of(count) else x

    def run() -> list[Tensor]:
        nonlocal output
        output = twin.forward(**given, **{cache_parameter: cache}, use_cache=True, return_dict=True)
        for name, x in output.items():
            need(
                x is cache or (isinstance(x, Tensor) and x.ndim == 3 and x.shape[1] == 1),
                f"it returns {name}",
            )
        return [only_kept(x) for x in output.values() if x is not cache]

    if (head := twin.get_output_embeddings()) is not None:
        head.register_forward_pre_hook(choose)
    token = current_cache.set(cache)
    try:
        with unchanged(twin):
            graph = tracing.graph(run, {**given, **paging, "kept": kept, "past": past, **by_name(fakes)})
    finally:
        current_cache.reset(token)
    cache_fields = [name for name, x in output.items() if x is cache]
    need((cache.cached or mixing.kept) and cache_fields, "it does not use transformers' cache")
    inputs = {node.meta["input"]: node for node in graph.graph.find_nodes(op="placeholder")}
    paged = Paging(tracing, graph, size_of(count), size_of(past), longest)
    with failures():
        make_real(tracing, graph)
        paged.run()
        count_for_each_token(tracing, graph, size_of(past), inputs["columns"])
    check_rows_apart(graph)
    keep_rows_early(tracing, graph, size_of(count), inputs["kept"])
    need(paged.uses.keys() == cache.cached.keys(), "it caches what its attention does not read")
    layers: list[Kept] = [
        replace(layer, window=paged.uses[index].window, is_latent=paged.uses[index].is_latent)
        for index, layer in cache.cached.items()
    ]
    layers += mixing.kept
    _check_kept(layers, cache)
    fields = [name for name in output if name not in cache_fields]
    has_slopes = any(use.has_slopes for use in paged.uses.values())
    facts = Facts(
        layers, "columns", type(output), fields, cache_fields[0], paged.longest, has_slopes, rope_limit
    )
    program = tracing.program(graph, facts)
    need(
        not re.search("requests|offsets|width|drafts|kept", program.guard),
        "it branches on the rows of its head",
    )
    used = {node.name for node in program.graph.parameters}
    stored = {node.name for node in program.graph.parameters if node.args[:1] in (("pages",), ("slots",))}
    need(stored == {name for layer in layers for name in layer.names}, "its cache has an unusual layout")
    if "position_ids" in used:
        facts.counting = _ask(model, weights, find_counting)
    if "columns" in used:
        need(_ask(model, weights, counts_padding), "it takes its positions from its mask")
    return program


def _has_state(cache: DynamicCache) -> bool:
    return any(isinstance(layer, STATEFUL_LAYERS) for layer in cache.layers)


def _check_kept(layers: Sequence[Kept], cache: DynamicCache) -> None:
    for layer in layers:
        if layer.index < len(cache.layers):
            layer.check_kept_by(cache.layers[layer.index])
        else:
            need(not layer.recurrent, f"its cache has no layer {layer.index} to keep a state in")


def _ask(
    model: Any, weights: Sequence[Tensor], question: Callable[[Callable[..., object], Any], _T | None]
) -> _T | None:
    """What one of positions.py's functions finds, if the model runs for it."""
    twin = make_twin(model, {id(weight): weight for weight in weights})

    def run(cache: DynamicCache, **arguments: Tensor) -> None:
        twin.forward(**arguments, **{_cache_parameter(model): cache}, use_cache=True)

    try:
        with failures():
            return question(run, twin.config)
    except Unsupported:
        return None


class DecoderCall(PaddedCall):
    def __init__(self, model: Any, steps: Steps, arguments: dict[str, Any]) -> None:
        super().__init__(model, arguments)
        for kind in set(map(type, self.cache.layers)):
            need(kind in (PagedLayers, *KNOWN_LAYERS), f"its cache has a {kind.__name__}")
        self.read_mask()
        self._state = steps.state
        self._weights, given = steps.state.tensors, self.given
        positions = given.setdefault("position_ids", _NO_POSITIONS)
        call = "decoder", *((name, x.dtype, x.shape[2:]) for name, x in sorted(given.items()))

        def find(is_long: bool) -> Step[Facts]:
            trace = partial(_trace, model, self._weights, given, is_long=is_long)
            return steps.find((*call, is_long), trace, tokens=self.shape[0] * self.shape[1])

        self._step = find(is_long=False)
        facts, past = self._step.facts, self.cached.shape[1]
        self._check_lengths(facts)
        if positions is not _NO_POSITIONS:
            need("position_ids" in self._step.inputs or _takes_positions(model), "it takes no position_ids")
        elif facts.counting is None:
            raise Unsupported("the call has no position_ids, and the model's own are unusual")
        else:
            given["position_ids"] = positions_of(facts.counting, self._whole())[:, past:]
        if facts.rope_limit is not None and given["position_ids"].max() >= facts.rope_limit:
            self._step = find(is_long=True)
        if "columns" in self._step.inputs:
            given["columns"] = torch.arange(past, past + self.shape[1])[None]

    def _whole(self) -> Tensor:
        return torch.cat([self.cached, self.real], dim=1)

    def _check_lengths(self, facts: Facts) -> None:
        columns = self.cached.shape[1] + self.shape[1]
        need(columns <= (facts.longest or columns), f"it has more than {facts.longest} columns")
        if facts.has_slopes:  # some models' distances count padding, and ours do not
            need(not _has_gaps(self._whole()), "it has ALiBi, and padding between tokens")
        if any(self.cache.is_sliding):
            _check_kept(facts.layers, self.cache)
            # Our window counts tokens, so it would reach back to columns that are gone.
            is_full = any(self.cached.shape[1] >= n > 0 for n in map(_most_kept, self.cache.layers))
            need(not (is_full and _has_gaps(self._whole())), "its sliding cache has padding between tokens")

    def run(self) -> Any:
        facts = self._step.facts
        results = self.results(self._take_cache(), partial(run_packed, self._step))
        fields = {name: inferred(x, self._weights) for name, x in zip(facts.fields, results, strict=True)}
        return facts.output(**fields, **{facts.cache_field: self.cache if self.returns_cache else None})

    def holds(self) -> bool:
        return self._state.holds()

    def _steps_served(self) -> float:
        facts = self._step.facts
        need("logits" in facts.fields, "it gives no logits")
        steps = (facts.longest or math.inf) - self.cached.shape[1]
        if facts.rope_limit is not None and (left := facts.rope_limit - self.given["position_ids"].max()) > 0:
            return min(steps, int(left))
        return steps

    def _take_cache(self) -> PagedLayers:
        layers = self._step.facts.layers
        past = PagedLayers.inside(
            self.cache, layers, self.cached, torch.float32, partial(copy_to_pages, layers)
        )
        past.traced = layers
        return past

    def _bind(
        self, inputs: dict[str, Tensor], batch: Batch, caches: list[list[Tensor]], kept: object
    ) -> Callable[[], Tensor]:
        step, logits = self._step, self._step.facts.fields.index("logits")
        named = _inputs_of(step, inputs, batch, caches, kept)
        return lambda: step(named)[logits]


def _most_kept(layer: Any) -> int:
    return int(layer.sliding_window) if getattr(layer, "is_sliding", False) else 0


def _has_gaps(real: Tensor) -> bool:
    starts = np.diff(real.numpy().astype(np.int8), axis=1, prepend=0) > 0
    return bool((starts.sum(axis=1) > 1).any())


def run_packed(
    step: Step[Facts], tokens: dict[str, Tensor], batch: Batch, caches: list[list[Tensor]], kept: object
) -> tuple[Tensor, ...]:
    """[kept, 1, width] for each result. Without padding, `tokens` needs no "columns"."""
    return step(_inputs_of(step, tokens, batch, caches, kept))


def _inputs_of(
    step: Step[Facts], tokens: dict[str, Tensor], batch: Batch, caches: list[list[Tensor]], kept: object
) -> dict[str, object]:
    inputs: dict[str, object] = {name: x[:, None] for name, x in tokens.items()}
    inputs.setdefault("columns", inputs["position_ids"])
    inputs |= {"cu_seqlens": batch.cu_seqlens, "seqlens": batch.seqlens, "block_table": batch.block_table}
    inputs |= {"page": batch.places[0], "row": batch.places[1], "slots": batch.slots, "kept": kept}
    for layer, pools in zip(step.facts.layers, caches, strict=True):
        inputs.update(zip(layer.names, pools, strict=True))
    return inputs


_NO_POSITIONS = torch.empty(0, 0, dtype=torch.int64, device="cpu")
