"""Finds each layer's caches in SGLang's pools, and a batch's requests in them."""

import logging
from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.mem_cache.kv.decl import STATE_PART
from torch import Tensor

from tilewright.integrations import threads
from tilewright.models.batch import Batch
from tilewright.models.step import Memory, Step, in_blocks


class Backend(AttentionBackend):
    def __init__(self, runner: Any) -> None:
        super().__init__()
        self.req_to_token_pool, self.token_to_kv_pool = runner.req_to_token_pool, runner.token_to_kv_pool
        self.runner_ids, self._page, decoder = runner.runner_ids, runner.page_size, runner.model.decoder
        self._layers = [block.self_attn for block in decoder.blocks]
        self._caches = [self._find(number, runner.dtype) for number in range(len(self._layers))]
        with torch.no_grad():
            decoder.warm_up(self._caches)
        logging.getLogger(__name__).info(threads.report())

    def init_forward_metadata(self, forward_batch: Any) -> None:
        lengths, requests = forward_batch.seq_lens.tolist(), forward_batch.req_pool_indices
        decoding = forward_batch.forward_mode.is_decode()
        step = Step([1] * len(lengths) if decoding else forward_batch.extend_seq_lens.tolist(), lengths)
        starts = self.req_to_token_pool.req_to_token[:, : max(lengths) : self._page][requests]
        kinds = {False: step.in_pages(starts // self._page, self._page)}
        if any(layer.recurrent for layer in self._layers):
            slots = self.req_to_token_pool.get_mamba_indices(requests).tolist()
            kinds[True] = _recurrent(step, slots, _wanted_snapshots(forward_batch, decoding))
        pairs = zip(self._layers, self._caches, strict=True)
        self.memories = [Memory(caches, kinds[layer.recurrent]) for layer, caches in pairs]

    def _find(self, number: int, dtype: torch.dtype) -> list[Tensor]:
        layer, router = self._layers[number], self.token_to_kv_pool.layer_router
        if layer.recurrent:
            place = router.layer(number, STATE_PART)
            states = place.view.mamba2_layer_cache(place.view_layer_id)
            return [states.conv[0], states.temporal]
        rows = router.layer(number).key()
        pages = rows[: len(rows) // self._page * self._page].unflatten(0, (-1, self._page))
        return in_blocks(pages.flatten(2), layer.empty_caches(1, dtype))


def _wanted_snapshots(batch: Any, decoding: bool) -> dict[int, tuple[int, int]]:
    """For the prefix cache. By request: after how many of its new tokens, and in which slot."""
    if batch.mamba_track_mask is None:
        return {}
    counts = torch.ones_like(batch.seq_lens) if decoding else batch.mamba_track_aligned_lens()
    requests = (batch.mamba_track_mask & (batch.mamba_track_indices >= 0)).nonzero().flatten().tolist()
    return {b: (int(counts[b]), int(batch.mamba_track_indices[b])) for b in requests}


def _recurrent(step: Step, slots: list[int], wanted: dict[int, tuple[int, int]]) -> Batch:
    """A request is cut in two where a snapshot is wanted."""
    pieces: list[tuple[int, int, int]] = []  # count, length and slot
    snapshots = {}
    for b, (count, length, slot) in enumerate(zip(step.counts, step.lengths, slots, strict=True)):
        head, target = wanted.get(b, (0, 0))
        if head:
            snapshots[len(pieces)] = target
            pieces.append((head, length - count + head, slot))
        if head < count:
            pieces.append((count - head, length, slot))
    counts, lengths, own = zip(*pieces, strict=True)
    return Step(counts, lengths).in_slots(torch.tensor(own)[:, None], snapshots)
