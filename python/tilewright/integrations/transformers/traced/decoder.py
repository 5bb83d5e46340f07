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

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache

from tilewright.integrations.transformers.inference import inferred
from tilewright.integrations.transformers.paged_cache import PagedLayers, cached_columns
from tilewright.integrations.transformers.traced import plug_ins
from tilewright.integrations.transformers.traced.pages import copy_to_pages
from tilewright.integrations.transformers.traced.plug_ins import CachedLayer, TracedCache
from tilewright.integrations.transformers.traced.positions import Counting, find_counting, positions_of
from tilewright.integrations.transformers.traced.steps import Sizes, Steps
from tilewright.integrations.transformers.traced.twin import by_name, make_twin, unchanged
from tilewright.models.traced.program import Program, Step
from tilewright.models.traced.tracing import Tracing, check_rows_apart, failures
from tilewright.torch.aten.tensors import Unsupported, need, size_of

_FOR_EACH_TOKEN = {"input_ids": 2, "inputs_embeds": 3, "position_ids": 2, "token_type_ids": 2}  # their ranks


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


class DecoderCall:
    """Raises Unsupported, with nothing changed, unless a step can serve the call."""

    def __init__(self, model: Any, steps: Steps, arguments: dict[str, Any]) -> None:
        self._weights = steps.state.tensors
        self._given = given = {name: arguments.pop(name) for name in _FOR_EACH_TOKEN if name in arguments}
        mask, keep = arguments.pop("attention_mask", None), arguments.pop("logits_to_keep", 0)
        cache = (
            arguments.pop("cache", None) if "cache" in arguments else arguments.pop("past_key_values", None)
        )
        use_cache = arguments.pop("use_cache", None)
        need(not arguments, f"the call has {min(arguments, default='')}")
        self._returns_cache = cache is not None or (
            model.config.get_text_config().use_cache if use_cache is None else use_cache
        )
        self._cache = DynamicCache() if cache is None else cache
        _check_cache(self._cache)
        shape = _shape_of(given)
        self._read_mask(mask, shape)
        self._kept = _kept_columns(keep, shape[1])
        positions = given.setdefault("position_ids", _NO_POSITIONS)
        if mask is None and not self._returns_cache and positions is not _NO_POSITIONS:
            need(bool((positions.diff() == 1).all()), "its position_ids mark packed sequences")

        kind = "decoder", *((name, x.dtype, x.shape[2:]) for name, x in sorted(given.items()))
        trace = partial(_trace, model, self._weights, given)
        self._step: Step[Facts] = steps.find(kind, trace, tokens=shape[0] * shape[1])
        if positions is _NO_POSITIONS:
            if (counting := self._step.facts.counting) is None:
                raise Unsupported("the call has no position_ids, and the model's own are unusual")
            whole = torch.cat([self._cached, self._real], dim=1)
            given["position_ids"] = positions_of(counting, whole)[:, self._cached.shape[1] :]

    def _read_mask(self, mask: object, shape: tuple[int, int]) -> None:
        self._cached = cached_columns(self._cache, shape[0])
        past = self._cached.shape[1]
        if mask is None:
            self._real = torch.ones(shape, dtype=torch.bool)
        elif type(mask) is Tensor and mask.is_cpu and mask.shape == (shape[0], past + shape[1]):
            real = mask.bool()
            self._cached, self._real = real[:, :past], real[:, past:]
        else:
            raise Unsupported("its attention_mask is not [batch, cached and new tokens]")

    def run(self) -> Any:
        facts, real = self._step.facts, self._real.numpy()
        copy = partial(copy_to_pages, facts.layers)
        past = PagedLayers.inside(self._cache, facts.layers, self._cached, torch.float32, copy)
        past.traced = facts.layers
        # Padding repeats the token before it, so that the last column predicts the next token on either side.
        latest = np.maximum.accumulate(np.where(real, np.arange(real.shape[1]), -1), axis=1)[:, self._kept]
        results: list[Tensor] = []
        with torch.no_grad():
            for columns, _ in past.pieces(self._real, 1, whole=False):
                wanted = (latest >= columns.start) & (latest < columns.stop)
                parts = self._run_piece(past, columns, wanted.nonzero()[0], latest[wanted] - columns.start)
                if wanted.all():
                    results = [part.view(*wanted.shape, part.shape[2]) for part in parts]
                elif wanted.any() or not results:
                    results = results or [part.new_zeros(*wanted.shape, part.shape[2]) for part in parts]
                    for result, part in zip(results, parts, strict=True):
                        result[torch.from_numpy(wanted)] = part[:, 0]
        fields = {name: inferred(x, self._weights) for name, x in zip(facts.fields, results, strict=True)}
        return facts.output(**fields, **{facts.cache_field: self._cache if self._returns_cache else None})

    def _run_piece(
        self, past: PagedLayers, columns: slice, requests: NDArray[np.intp], kept: NDArray[np.intp]
    ) -> tuple[Tensor, ...]:
        """The results for the tokens of these requests, in these columns of the piece."""
        assert past.sequences is not None
        real = self._real.numpy()[:, columns]
        is_dense, inputs = real.all(), dict[str, Any]()
        for name, x in self._given.items():
            x = x.expand(len(real), *x.shape[1:])[:, columns]
            tokens = x.flatten(0, 1) if is_dense else x[self._real[:, columns]]
            inputs[name] = tokens.contiguous().view(-1).view(len(tokens), 1, *x.shape[2:])
        batch = past.sequences.extend(real.sum(axis=1).tolist(), inputs["position_ids"])
        inputs |= {"cu_seqlens": batch.cu_seqlens, "seqlens": batch.seqlens, "block_table": batch.block_table}
        inputs["page"], inputs["row"] = batch.places
        inputs["kept"] = real.cumsum().reshape(real.shape)[requests, kept] - 1
        for layer, pools in zip(self._step.facts.layers, past.sequences.caches, strict=True):
            inputs.update(zip(layer.names, pools, strict=True))
        return self._step(inputs)


_NO_POSITIONS = torch.empty(0, 0, dtype=torch.int64, device="cpu")


def _check_cache(cache: Any) -> None:
    need(type(cache) is DynamicCache, f"its cache is a {type(cache).__name__}")
    need(not cache.offloading, "its cache is offloaded")
    for kind in set(map(type, cache.layers)):
        need(kind in (PagedLayers, *plug_ins.PLAIN_LAYERS), f"its cache has a {kind.__name__}")


def _shape_of(given: dict[str, Any]) -> tuple[int, int]:
    need(("input_ids" in given) != ("inputs_embeds" in given), "the call has no tokens, or has them twice")
    for name, x in given.items():
        is_usual = type(x) is Tensor and x.is_cpu and x.ndim == _FOR_EACH_TOKEN[name] and x.numel() > 0
        need(is_usual, f"its {name} are not a plain tensor of [batch, tokens]")
        need(not (x.requires_grad and torch.is_grad_enabled()), f"its {name} need a gradient")
    requests, columns = given["input_ids" if "input_ids" in given else "inputs_embeds"].shape[:2]
    for name, x in given.items():
        need(
            x.shape[:2] in ((requests, columns), (1, columns)),
            f"its {name} have another shape than its tokens",
        )
    return requests, columns


def _kept_columns(keep: object, columns: int) -> NDArray[np.intp]:
    if isinstance(keep, int):
        return np.arange(columns)[-keep:]
    if isinstance(keep, Tensor) and keep.ndim == 1 and keep.dtype in (torch.int32, torch.int64):
        return np.arange(columns).take(keep.tolist())
    raise Unsupported("its logits_to_keep is neither a count nor a list of columns")
