"""The decoder, as a model that vLLM can load and call."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn
from vllm.forward_context import get_forward_context

from tilewright.integrations.vllm.caches import Pages, States
from tilewright.models.batch import Batch
from tilewright.models.decoder import Decoder
from tilewright.models.layers import Layers
from tilewright.models.step import Memory, Step
from tilewright.models.weights import load_weights


class Sparse(nn.Module):
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        config, dtype = vllm_config.model_config.hf_config, vllm_config.model_config.dtype
        self.decoder = Decoder(config, dtype, mtp=vllm_config.speculative_config is not None)
        self.layers: dict[str, Pages | States] = {}
        for number, block in enumerate(self.decoder.blocks):
            examples = block.self_attn.empty_caches(1, dtype)
            layer = States(examples, vllm_config) if block.self_attn.recurrent else Pages(examples)
            layer.is_draft_layer = number == self.decoder.depth
            self.layers[f"model.layers.{number}.self_attn"] = layer
        vllm_config.compilation_config.static_forward_context.update(self.layers)
        self._most_drafts = vllm_config.num_speculative_tokens
        self.drafts: list[int] | None = None  # how many each request has in the next step

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        load_weights(self.decoder, weights)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        return cast(Tensor, self.decoder.model.embed_tokens(input_ids))

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return cast(Tensor, self.decoder.lm_head(hidden_states))

    def forward(self, input_ids: Tensor, positions: Tensor, **unused: Any) -> Tensor:
        metadata = [get_forward_context().attn_metadata[name] for name in self.layers]
        first = metadata[0]
        self.step = Step(first.query_start_loc.diff().tolist(), first.seq_lens.tolist(), self.drafts)
        self.drafts = None
        self.tables = [
            (layer, own.block_table_tensor) for layer, own in zip(self.layers.values(), metadata, strict=True)
        ]
        memories, batches = [], dict[int, Batch]()  # the layers of a group share their table
        for layer, table in self.tables[: self.decoder.depth]:
            layer.begin(self.step, table)
            if id(table) not in batches:
                batches[id(table)] = layer.batch(self.step, table)
            memories.append(Memory(layer.caches, batches[id(table)]))
        return cast(Tensor, self.decoder(self.embed_input_ids(input_ids), memories))

    def warm_up(self) -> None:
        self.decoder.warm_up([layer.caches for layer in self.layers.values()], self._most_drafts)

    def accept(self, accepted: list[int]) -> None:
        """Forgets all but so many of each request's drafts in the last step."""
        for layer, table in self.tables:
            layer.accept(self.step, table, accepted)

    def draft(self, next_ids: Tensor, hidden: Tensor, step: Step, requests: list[int]) -> Tensor:
        """Runs the MTP layer for some of the last step's requests."""
        layer, table = self.tables[-1]
        return self.decoder.draft(next_ids, hidden, Memory(layer.caches, layer.batch(step, table[requests])))


class Hybrid(Sparse):
    """vLLM sizes its blocks by these, so that a state and a page of attention take the same room."""

    is_hybrid = True

    @classmethod
    def get_mamba_state_shape_from_config(cls, vllm_config: Any) -> list[tuple[int, ...]]:
        return _states(vllm_config).get_state_shape()

    @classmethod
    def get_mamba_state_dtype_from_config(cls, vllm_config: Any) -> tuple[torch.dtype, ...]:
        return _states(vllm_config).get_state_dtype()


def _states(vllm_config: Any) -> States:
    dtype = vllm_config.model_config.dtype
    return States(
        Layers(vllm_config.model_config.hf_config, dtype).delta().empty_caches(1, dtype), vllm_config
    )
