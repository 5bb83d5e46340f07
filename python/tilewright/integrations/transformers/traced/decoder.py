"""A causal model's step, from token ids to logits, on packed tokens and a paged cache.

The model's code is traced as a decode step of a batch. Rows of a batch do not affect each other, so they can
as well be any tokens of any requests: only attention has to know, and that is ours.
"""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from tilewright.integrations.transformers.inference import inferred
from tilewright.integrations.transformers.padded import PaddedCall
from tilewright.integrations.transformers.paged_cache import PagedLayers
from tilewright.integrations.transformers.traced import plug_ins
from tilewright.integrations.transformers.traced.pages import copy_to_pages
from tilewright.integrations.transformers.traced.plug_ins import CachedLayer, TracedCache
from tilewright.integrations.transformers.traced.positions import Counting, find_counting, positions_of
from tilewright.integrations.transformers.traced.steps import Sizes, Steps
from tilewright.integrations.transformers.traced.twin import by_name, make_twin, unchanged
from tilewright.models.batch import Batch
from tilewright.models.traced.program import Program, Step
from tilewright.models.traced.tracing import Tracing, check_rows_apart, failures
from tilewright.torch.aten.tensors import Unsupported, need, size_of


@dataclass
class Facts:
    layers: list[CachedLayer]
    counting: Counting | None
    output: type[Any]
    fields: list[str]  # of the output, for the step's results
    cache_field: str


def is_decoder(model: Any) -> bool:
    config = model.config.get_text_config()
    is_causal = model.can_generate() or (model.base_model is model and getattr(config, "is_decoder", True))
    return is_causal and hasattr(config, "use_cache") and not model.config.is_encoder_decoder


def _cache_parameter(model: Any) -> str:
    """Releases of transformers and remote code differ."""
    return "cache" if "cache" in inspect.signature(type(model).forward).parameters else "past_key_values"


def _trace(
    model: Any, weights: Sequence[Tensor], examples: dict[str, Tensor], sizes: Sizes
) -> Program[Facts]:
    need("position_ids" in inspect.signature(type(model).forward).parameters, "it takes no position_ids")
    tracing, cache_parameter = Tracing(), _cache_parameter(model)
    count, requests = tracing.size("tokens", sizes["tokens"]), tracing.size("requests", 2)
    given = {name: tracing.empty(count, 1, *x.shape[2:], dtype=x.dtype) for name, x in examples.items()}
    paging = {
        "cu_seqlens": tracing.empty(tracing.size("offsets", 3)),
        "seqlens": tracing.empty(requests),
        "block_table": tracing.empty(requests, tracing.size("width", 2)),
        "page": tracing.empty(count),
        "row": tracing.empty(count),
    }
    kept, past = tracing.empty(tracing.size("kept", 2)), tracing.unknown()
    with failures():
        cache = TracedCache(model.config, past, paging)
    fakes = [tracing.like(weight) for weight in weights]
    twin = make_twin(
        model, dict(zip(map(id, weights), fakes, strict=True)), attn=plug_ins.NAME, experts=plug_ins.NAME
    )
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
    token = plug_ins.current_cache.set(cache)
    try:
        with unchanged(twin):
            graph = tracing.graph(run, {**given, **paging, "kept": kept, "past": past, **by_name(fakes)})
    finally:
        plug_ins.current_cache.reset(token)
    check_rows_apart(graph)
    cache_fields = [name for name, x in output.items() if x is cache]
    need(cache.cached and cache_fields, "it does not use transformers' cache")
    layers, fields = list(cache.cached.values()), [name for name in output if name not in cache_fields]
    program = tracing.program(graph, Facts(layers, None, type(output), fields, cache_fields[0]))
    need(not re.search("requests|offsets|width|kept", program.guard), "it branches on the rows of its head")
    used = {node.name for node in program.graph.parameters}
    need(all(used.issuperset(layer.names) for layer in layers), "it caches what its attention does not read")
    program.facts.counting = _counting(model, weights) if "position_ids" in used else "columns"
    return program


def _counting(model: Any, weights: Sequence[Tensor]) -> Counting | None:
    twin = make_twin(model, {id(weight): weight for weight in weights})

    def run(cache: DynamicCache, **arguments: Tensor) -> None:
        twin.forward(**arguments, **{_cache_parameter(model): cache}, use_cache=True)

    try:
        with failures():
            return find_counting(run, twin.config)
    except Unsupported:
        return None


class DecoderCall(PaddedCall):
    def __init__(self, model: Any, steps: Steps, arguments: dict[str, Any]) -> None:
        super().__init__(model, arguments)
        for kind in set(map(type, self.cache.layers)):
            need(kind in (PagedLayers, *plug_ins.PLAIN_LAYERS), f"its cache has a {kind.__name__}")
        self.read_mask()
        self._weights, given = steps.state.tensors, self.given
        positions = given.setdefault("position_ids", _NO_POSITIONS)
        call = "decoder", *((name, x.dtype, x.shape[2:]) for name, x in sorted(given.items()))
        trace = partial(_trace, model, self._weights, given)
        self._step: Step[Facts] = steps.find(call, trace, tokens=self.shape[0] * self.shape[1])
        if positions is _NO_POSITIONS:
            if (counting := self._step.facts.counting) is None:
                raise Unsupported("the call has no position_ids, and the model's own are unusual")
            whole = torch.cat([self.cached, self.real], dim=1)
            given["position_ids"] = positions_of(counting, whole)[:, self.cached.shape[1] :]

    def run(self) -> Any:
        facts = self._step.facts
        copy = partial(copy_to_pages, facts.layers)
        past = PagedLayers.inside(self.cache, facts.layers, self.cached, torch.float32, copy)
        past.traced = facts.layers
        results = self.results(past, partial(run_packed, self._step))
        fields = {name: inferred(x, self._weights) for name, x in zip(facts.fields, results, strict=True)}
        return facts.output(**fields, **{facts.cache_field: self.cache if self.returns_cache else None})


def run_packed(
    step: Step[Facts], tokens: dict[str, Tensor], batch: Batch, caches: list[list[Tensor]], kept: object
) -> tuple[Tensor, ...]:
    """[kept, 1, width] for each result."""
    inputs: dict[str, object] = {name: x[:, None] for name, x in tokens.items()}
    inputs |= {"cu_seqlens": batch.cu_seqlens, "seqlens": batch.seqlens, "block_table": batch.block_table}
    inputs |= {"page": batch.places[0], "row": batch.places[1], "kept": kept}
    for layer, pools in zip(step.facts.layers, caches, strict=True):
        inputs.update(zip(layer.names, pools, strict=True))
    return step(inputs)


_NO_POSITIONS = torch.empty(0, 0, dtype=torch.int64, device="cpu")
