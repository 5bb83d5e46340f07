"""The decoder, as a model that SGLang can load and call."""

from collections.abc import Iterable
from typing import Any

import torch
from sglang.srt.layers.attention.attention_registry import register_attention_backend
from sglang.srt.layers.logits_processor import LogitsProcessor
from sglang.srt.model_executor.forward_context import get_attn_backend
from torch import Tensor, nn

from tilewright.integrations.sglang import BACKEND
from tilewright.integrations.sglang.caches import Backend
from tilewright.models.decoder import Decoder
from tilewright.models.weights import load_weights


def _adapt_torch() -> None:
    """For the scheduler's process, which is the only one that builds a model."""
    # Inductor would hold up every client for half a minute when the first asks for a penalty.
    torch.compiler.set_stance("force_eager")
    # The scheduler pins what it has for the recurrent layers, which fails without a GPU.
    Tensor.pin_memory = lambda tensor, *_, **__: tensor  # type: ignore[method-assign]


class _Logits(LogitsProcessor):
    def _compute_lm_head(self, hidden_states: Tensor, lm_head: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return lm_head(hidden_states)


class DeepseekV32ForCausalLM(nn.Module):
    def __init__(self, config: Any, quant_config: Any = None, prefix: str = "") -> None:
        super().__init__()
        self.config, self.decoder = config, Decoder(config, torch.get_default_dtype())
        self.logits_processor = _Logits(config)
        _adapt_torch()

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


register_attention_backend(BACKEND)(Backend)
EntryClass = [DeepseekV32ForCausalLM, BailingMoeV3ForCausalLM]
