"""The decoder, as a model that SGLang can load and call."""

from collections.abc import Iterable
from typing import Any

import torch
from sglang.srt.layers.attention.attention_registry import register_attention_backend
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.logits_processor import LogitsProcessor
from sglang.srt.mem_cache.kv.decl import STATE_PART
from sglang.srt.model_executor.forward_context import get_attn_backend
from torch import Tensor, nn

from tilewright.serving._decoder import Decoder
from tilewright.serving._sglang.platform import BACKEND
from tilewright.serving._step import Memory, Step, in_blocks
from tilewright.serving._weights import load_weights


class _Backend(AttentionBackend):
    """Finds each layer's caches in SGLang's pools, and a batch's requests in them."""

    def __init__(self, runner: Any) -> None:
        super().__init__()
        self.req_to_token_pool, self.token_to_kv_pool = runner.req_to_token_pool, runner.token_to_kv_pool
        self.runner_ids, self._page, decoder = runner.runner_ids, runner.page_size, runner.model.decoder
        self._layers = [block.self_attn for block in decoder.blocks]
        self._caches = [self._find(number, runner.dtype) for number in range(len(self._layers))]
        with torch.no_grad():
            decoder.warm_up(self._caches)

    def _find(self, number: int, dtype: torch.dtype) -> list[Tensor]:
        layer, router = self._layers[number], self.token_to_kv_pool.layer_router
        if layer.recurrent:
            place = router.layer(number, STATE_PART)
            states = place.view.mamba2_layer_cache(place.view_layer_id)
            return [states.conv[0], states.temporal]
        rows = router.layer(number).key()
        pages = rows[: len(rows) // self._page * self._page].unflatten(0, (-1, self._page))
        return in_blocks(pages.flatten(2), layer.empty_caches(1, dtype))

    def init_forward_metadata(self, forward_batch: Any) -> None:
        lengths, requests = forward_batch.seq_lens.tolist(), forward_batch.req_pool_indices
        decoding = forward_batch.forward_mode.is_decode()
        step = Step([1] * len(lengths) if decoding else forward_batch.extend_seq_lens.tolist(), lengths)
        starts = self.req_to_token_pool.req_to_token[:, : max(lengths) : self._page][requests]
        batches = {False: step.in_pages(starts // self._page, self._page)}
        if any(layer.recurrent for layer in self._layers):
            batches[True] = step.in_slots(self.req_to_token_pool.get_mamba_indices(requests)[:, None])
        pairs = zip(self._layers, self._caches, strict=True)
        self.memories = [Memory(caches, batches[layer.recurrent]) for layer, caches in pairs]


class _Logits(LogitsProcessor):
    def _compute_lm_head(self, hidden_states: Tensor, lm_head: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return lm_head(hidden_states)


class DeepseekV32ForCausalLM(nn.Module):
    def __init__(self, config: Any, quant_config: Any = None, prefix: str = "") -> None:
        super().__init__()
        self.config, self.decoder = config, Decoder(config, torch.get_default_dtype())
        self.logits_processor = _Logits(config)
        # Inductor would hold up every client for half a minute when the first asks for a penalty.
        torch.compiler.set_stance("force_eager")

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        load_weights(self.decoder, weights)

    def get_input_embeddings(self) -> Any:
        return self.decoder.model.embed_tokens

    @torch.no_grad()
    def forward(
        self, input_ids: Tensor, positions: Tensor, forward_batch: Any, input_embeds: Tensor | None = None
    ) -> Any:
        x = self.get_input_embeddings()(input_ids) if input_embeds is None else input_embeds
        hidden = self.decoder(x, get_attn_backend().memories)
        return self.logits_processor(input_ids, hidden, self.decoder.lm_head, forward_batch)


class BailingMoeV3ForCausalLM(DeepseekV32ForCausalLM):
    pass


register_attention_backend(BACKEND)(_Backend)
EntryClass = [DeepseekV32ForCausalLM, BailingMoeV3ForCausalLM]
