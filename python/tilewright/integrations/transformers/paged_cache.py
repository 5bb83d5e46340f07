"""Our sequences inside one of transformers' caches, which counts padded columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor
from transformers import Cache, DynamicCache
from transformers.cache_utils import CacheLayerMixin

from tilewright.models.sequences import Mixer, Sequences

# Fills new sequences from transformers' own layers, whose columns are tokens where the mask is true.
Copy: TypeAlias = Callable[[list[Any], Tensor, Sequences], None]

# Activations take about 1 MB a token at DeepSeek's widths, so a long prompt goes through in pieces.
TOKENS_AT_ONCE = 4096  # on each rank
# transformers can crop any recorded tokens from a window, so its layers that have only those take no count.
_UNCOUNTED_DRAFTS = 31


class PagedLayers(CacheLayerMixin):  # type: ignore[no-untyped-call]
    """All of a model's layers as one, since they share a table of pages."""

    is_croppable = True
    is_sliding = False
    supports_early_init = False

    sequences: Sequences | None
    unfinished: bool
    traced: Sequence[Any] = ()  # if a traced model fills it, the layers of transformers' that it stands for

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        del self.keys, self.values
        self.record_past, self.recurrent_states_to_keep = False, 0
        self.reset()

    def __getattr__(self, name: str) -> Any:
        why = ": it is all of an accelerated model's layers, in pages" if name in ("keys", "values") else ""
        raise AttributeError(f"this layer of the cache has no {name}{why}")

    @property
    def real(self) -> Tensor:
        """[B, columns]: false for padding."""
        if self._added:
            self.real = torch.nn.functional.pad(self._real, (0, self._added), value=True)
        return self._real

    @real.setter
    def real(self, real: Tensor) -> None:
        self._real, self._added = real, 0

    def add_column(self) -> None:
        """One with no padding."""
        self._added += 1

    @staticmethod
    def inside(
        cache: Cache, mixers: Sequence[Mixer], real: Tensor, dtype: torch.dtype, copy: Copy
    ) -> "PagedLayers":
        """Takes over the cache, unless that is done. `real` says which of its columns are not padding."""
        layers: list[Any] = cache.layers
        ours = layers[0] if layers and isinstance(layers[0], PagedLayers) else PagedLayers()
        if any(getattr(layer, "record_past", False) for layer in layers):
            ours.activate_past_recording(getattr(cache, "get_recurrent_states_to_keep", lambda: 0)())
        ours.check_finished()

        if ours.sequences is None:
            ours.sequences, ours.real = Sequences(mixers, len(real), dtype), real
            if real.numel():
                copy(layers, real, ours.sequences)
        elif mixers is not ours.traced and not ours.sequences.suits(mixers, dtype):
            raise ValueError("the cache was filled by a model with other layers or another dtype")
        elif not torch.equal(real, ours.real):
            raise ValueError("attention_mask differs, for cached tokens, from the one that they came with")
        layers[:] = [ours]
        vars(cache)["get_seq_length"] = ours.get_seq_length  # the cache's own gives 0 for the other layers
        return ours

    def check_finished(self) -> None:
        if self.unfinished:
            raise ValueError("the last call with this cache failed part of the way through: start a new one")

    def pieces(self, real: Tensor, ranks: int, whole: bool) -> Iterator[tuple[slice, bool]]:
        """Runs of the new columns, and whether each is of drafts. They count as cached once they are done.

        With `whole`, only drafts are apart.
        """
        assert self.sequences is not None
        requests, columns = real.shape
        recording = self.record_past and self.sequences.recurrent
        kept = self.recurrent_states_to_keep or (_UNCOUNTED_DRAFTS if self._has_only_windows() else 0)
        firm = max(columns - kept - 1, 0) if recording else columns
        step = columns if whole else max(TOKENS_AT_ONCE * ranks // requests, 1)
        self.unfinished = True
        for first in range(0, firm, step):
            yield slice(first, min(first + step, firm)), False
        if firm < columns:
            yield slice(firm, columns), True
        self.real, self.unfinished = torch.cat([self.real, real], dim=1), False

    def _has_only_windows(self) -> bool:
        return bool(self.traced) and not any(layer.is_summary for layer in self.traced)

    def reset(self) -> None:
        self.sequences, self.real, self.unfinished = None, torch.empty(0, 0, dtype=torch.bool), False

    def activate_past_recording(self, recurrent_states_to_keep: int | None = 0) -> None:
        self.record_past, self.recurrent_states_to_keep = True, recurrent_states_to_keep or 0

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            raise ValueError(f"crop takes minus the number of tokens to remove, not {tokens_to_remove}")
        if self.sequences is not None:
            real = self.real[:, : max(self.get_seq_length() + int(tokens_to_remove), 0)]
            self.sequences.truncate(real.sum(dim=1).tolist())
            self.real = real

    def batch_select_indices(self, indices: Tensor) -> None:
        if self.sequences is not None:
            chosen = torch.arange(len(self.real))[indices]
            self.sequences.select(chosen.tolist())
            self.real = self.real[chosen]

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(len(self.real)).repeat_interleave(repeats))

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._real.shape[1] + self._added

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_seq_length() + query_length, 0

    def get_max_length(self) -> int:
        return -1

    def update(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError("the cache was filled by an accelerated model, and serves no other")

    lazy_initialization = update


def _requests_in(layer: Any) -> int:
    parts = getattr(layer, "conv_states", {}), getattr(layer, "recurrent_states", {})
    held = getattr(layer, "keys", None), *(x for part in parts for x in part.values())
    return next(len(x) for x in held if x is not None)


def cached_columns(cache: Cache, requests: int) -> Tensor:
    """Which of them are not padding, as far as the cache knows."""
    if not isinstance(cache, DynamicCache) or cache.offloading:
        kind = "an offloaded cache" if isinstance(cache, DynamicCache) else f"a {type(cache).__name__}"
        raise ValueError(f"an accelerated model takes a plain DynamicCache, not {kind}")
    real = torch.ones(requests, int(cache.get_seq_length()), dtype=torch.bool)
    first = cache.layers[0] if cache.layers else None
    if isinstance(first, PagedLayers) and first.sequences is not None:
        real, held = first.real, len(first.real)
    else:
        held = _requests_in(first) if real.numel() else requests
    if held != requests:
        raise ValueError(f"the cache holds a batch of {held}, but the input is one of {requests}")
    return real
