"""A causal model's call, with transformers' padded batch, for a step that takes packed tokens."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache

from tilewright.integrations.transformers.decoding import Decoding
from tilewright.integrations.transformers.inference import text_positions
from tilewright.integrations.transformers.paged_cache import PagedLayers, cached_columns
from tilewright.models.batch import Batch
from tilewright.torch.aten.tensors import Unsupported, need

# Takes each input's rows, their batch, each layer's caches, and which tokens to give rows of the results for.
PackedStep: TypeAlias = Callable[
    [dict[str, Tensor], Batch, list[list[Tensor]], NDArray[np.intp]], Sequence[Tensor]
]

_FOR_EACH_TOKEN = {"input_ids": 2, "inputs_embeds": 3, "position_ids": 2, "token_type_ids": 2}  # their ranks


class PaddedCall:
    """Raises Unsupported, with nothing changed, unless a step can serve the call."""

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        self.given = given = {name: arguments.pop(name) for name in _FOR_EACH_TOKEN if name in arguments}
        self._offsets = None  # of the positions after an image, which the model adds if it is given none
        if "position_ids" not in given:
            self._offsets = vars(model.base_model).get("rope_deltas", vars(model).get("rope_deltas"))
        elif type(positions := given["position_ids"]) is Tensor and positions.is_cpu:
            given["position_ids"] = text_positions(positions)
        mask, keep = arguments.pop("attention_mask", None), arguments.pop("logits_to_keep", 0)
        cache = (
            arguments.pop("cache", None) if "cache" in arguments else arguments.pop("past_key_values", None)
        )
        use_cache = arguments.pop("use_cache", None)
        need(not arguments, f"the call has {min(arguments, default='')}")
        self.returns_cache = cache is not None or (
            model.config.get_text_config().use_cache if use_cache is None else use_cache
        )
        self.cache = DynamicCache() if cache is None else cache
        need(type(self.cache) is DynamicCache, f"its cache is a {type(self.cache).__name__}")
        need(not self.cache.offloading, "its cache is offloaded")
        self.shape = _shape_of(given)
        self._kept = _kept_columns(keep, self.shape[1])
        self._mask = mask
        if mask is None and not self.returns_cache and "position_ids" in given:
            need(bool((given["position_ids"].diff() == 1).all()), "its position_ids mark packed sequences")

    def read_mask(self) -> None:
        """Finds which of the cached columns, and which of the new ones, are tokens."""
        (requests, columns), mask = self.shape, self._mask
        self.cached = cached_columns(self.cache, requests)
        past = self.cached.shape[1]
        if mask is None:
            self.real = torch.ones(self.shape, dtype=torch.bool)
        elif type(mask) is Tensor and mask.is_cpu and mask.shape == (requests, past + columns):
            real = mask.bool()
            self.cached, self.real = real[:, :past], real[:, past:]
        else:
            raise Unsupported("its attention_mask is not [batch, cached and new tokens]")
        if self._offsets is not None and (past or "inputs_embeds" in self.given):
            is_idle = mask is None and not self._offsets.any()
            need(is_idle, "the call has no position_ids, and the model's own follow from its rope_deltas")

    def holds(self) -> bool:
        """Whether the model is still as the call found it."""
        raise NotImplementedError

    def decoding(self) -> Decoding:
        """In place of running the call: its step, and those that follow. It may be Unsupported too."""
        need(self._is_decode() and "input_ids" in self.given, "it is not one token for each request")
        steps, past = self._steps_served(), self._take_cache()
        need(not past.record_past, "its cache records drafts")
        return Decoding(self.cache, past, self._one_of_each(), self._bind, steps)

    def _steps_served(self) -> float:
        """How many decode steps, from this call on, its kernel is right for."""
        return math.inf

    def _take_cache(self) -> PagedLayers:
        raise NotImplementedError

    def _bind(
        self, inputs: dict[str, Tensor], batch: Batch, caches: list[list[Tensor]], kept: object
    ) -> Callable[[], Tensor]:
        """A `decoding.Bind`."""
        raise NotImplementedError

    def results(self, past: PagedLayers, step: PackedStep) -> list[Tensor]:
        """[batch, kept columns, width] for each of the step's. `given` must have position_ids by now."""
        if self._is_decode():
            return self._decode(past, step)
        real = self.real.numpy()
        # Padding repeats the token before it, so that the last column predicts the next token on either side.
        latest = np.maximum.accumulate(np.where(real, np.arange(real.shape[1]), -1), axis=1)[:, self._kept]
        results: list[Tensor] = []
        with torch.no_grad():
            for columns, drafts in past.pieces(self.real, 1, whole=False):
                assert past.sequences is not None
                wanted, own = (latest >= columns.start) & (latest < columns.stop), real[:, columns]
                inputs = {name: self._pack(x, columns) for name, x in self.given.items()}
                batch = past.sequences.extend(own.sum(axis=1).tolist(), inputs["position_ids"], drafts=drafts)
                kept = (
                    own.cumsum().reshape(own.shape)[wanted.nonzero()[0], latest[wanted] - columns.start] - 1
                )
                parts = step(inputs, batch, past.sequences.caches, kept)
                if wanted.all():
                    results = [part.view(*wanted.shape, part.shape[-1]) for part in parts]
                elif wanted.any() or not results:
                    results = results or [part.new_zeros(*wanted.shape, part.shape[-1]) for part in parts]
                    for result, part in zip(results, parts, strict=True):
                        result[torch.from_numpy(wanted)] = part.view(len(kept), part.shape[-1])
        return results

    def _is_decode(self) -> bool:
        return self.shape[1] == len(self._kept) == 1 and bool(self.real.numpy().all())

    def _one_of_each(self) -> dict[str, Tensor]:
        """Copies of a decode step's inputs, packed."""
        requests, inputs = self.shape[0], {}
        for name, x in self.given.items():
            inputs[name] = (x if len(x) == requests else x.expand(requests, *x.shape[1:])).select(1, 0)
            inputs[name] = inputs[name].clone(memory_format=torch.contiguous_format)
        return inputs

    def _decode(self, past: PagedLayers, step: PackedStep) -> list[Tensor]:
        """One token of each request. A step leaves the caches cold, so any operation takes 20 µs."""
        assert past.sequences is not None
        requests, inputs = self.shape[0], self._one_of_each()
        with torch.no_grad():
            for _, drafts in past.pieces(self.real, 1, whole=True):
                batch = past.sequences.extend([1] * requests, inputs["position_ids"], drafts=drafts)
                parts = step(inputs, batch, past.sequences.caches, np.arange(requests))
        return [part if part.ndim == 3 else part.unsqueeze(1) for part in parts]

    def _pack(self, x: Tensor, columns: slice) -> Tensor:
        x, real = x.expand(len(self.real), *x.shape[1:])[:, columns], self.real[:, columns]
        tokens = x.flatten(0, 1) if real.numpy().all() else x[real]
        return tokens.contiguous().view(-1).view(len(tokens), *x.shape[2:])  # with the usual strides


def _shape_of(given: dict[str, Any]) -> tuple[int, int]:
    need(("input_ids" in given) != ("inputs_embeds" in given), "the call has no tokens, or has them twice")
    for name, x in given.items():
        is_usual = type(x) is Tensor and x.is_cpu and x.ndim == _FOR_EACH_TOKEN[name] and x.numel() > 0
        need(is_usual, f"its {name} are not a plain tensor of [batch, tokens]")
        need(name == "inputs_embeds" or x.dtype in (torch.int32, torch.int64), f"its {name} are {x.dtype}")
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
