"""A whole model on packed tokens, over caches that an engine owns."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tilewright.models.block import Block
from tilewright.models.gather import layer_of, norm_of
from tilewright.models.layers import Layers
from tilewright.models.modules import Part
from tilewright.models.program.step import step
from tilewright.models.quantized.schemes import scheme_of, settings_of
from tilewright.models.step import Memory, Step


class Decoder(nn.Module):
    """With `mtp`, the last of its blocks is the checkpoint's MTP layer, which only `draft` runs."""

    model: Any

    def __init__(self, config: Any, dtype: torch.dtype, *, mtp: bool = False) -> None:
        super().__init__()
        layers, self.depth = Layers(config, dtype), int(config.num_hidden_layers)
        self.scheme = scheme_of(settings) if (settings := settings_of(config)) else None
        self.blocks = [layers.block(number) for number in range(self.depth + mtp)]
        if mtp:
            for name in ("enorm", "hnorm", "final_layernorm"):
                self.blocks[-1].add_module(name, layers.norm())
            self.blocks[-1].add_module("eh_proj", layers.linear(layers.hidden, 2 * layers.hidden))
        embedding = nn.Embedding.from_pretrained(layers.room(config.vocab_size, layers.hidden))  # type: ignore[no-untyped-call]
        self.model = Part(embed_tokens=embedding, layers=nn.ModuleList(self.blocks), norm=layers.norm())
        self.lm_head = layers.linear(config.vocab_size)

    def forward(self, x: Tensor, memories: Sequence[Memory]) -> Tensor:
        """From embeddings to normalised hidden states. A new request's recurrent states must be zeros."""
        return _run(self.blocks[: self.depth], x, memories, self.model.norm)

    def draft(self, next_ids: Tensor, hidden: Tensor, memory: Memory) -> Tensor:
        """From each token's hidden state and the token after it, a state that predicts the one after that."""
        block: Any = self.blocks[self.depth]
        both = torch.cat([block.enorm(self.model.embed_tokens(next_ids)), block.hnorm(hidden)], dim=1)
        return _run([block], block.eh_proj(both), [memory], block.final_layernorm)

    def warm_up(self, caches: Sequence[list[Tensor]], drafts: int = 0) -> None:
        """Compiles the kernels, so that no request waits for that. It spoils the caches' first items."""
        one, ids, memories = Step([1], [1]), torch.zeros(1, dtype=torch.int64), []
        for block, own in zip(self.blocks, caches, strict=True):
            for cache in own:
                cache[0] = 0
            if block.self_attn.recurrent:
                memories.append(Memory(own, one.in_slots(torch.arange(drafts + 1)[None])))
            else:
                memories.append(Memory(own, one.in_pages(ids[None], own[0].shape[1])))
        hidden = self(self.model.embed_tokens(ids), memories[: self.depth])
        self.lm_head(self.draft(ids, hidden, memories[-1]) if drafts else hidden)


def _run(blocks: Sequence[Block], x: Tensor, memories: Sequence[Memory], norm: nn.Module) -> Tensor:
    """One call, unless the engine has laid different layers' caches over each other, as vLLM does for a
    hybrid model. A kernel takes no such arguments, so each layer is then a call."""
    starts = [memory.caches[0].data_ptr() for memory in memories]
    at_once = len(blocks) if len(set(starts)) == len(starts) else 1
    positions, layers = memories[0].batch.positions, list(map(layer_of, blocks))
    own = [block.self_attn.memory(*memory) for block, memory in zip(blocks, memories, strict=True)]
    for first in range(0, len(blocks), at_once):
        part, is_last = slice(first, first + at_once), first + at_once == len(blocks)
        x = step(x, positions, layers[part], own[part], norm=norm_of(norm) if is_last else None)
    return x
