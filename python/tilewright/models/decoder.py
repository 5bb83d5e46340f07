"""A whole model on packed tokens, over caches that an engine owns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from tilewright.models.batch import Batch
from tilewright.models.block import Block
from tilewright.models.delta import DeltaAttention
from tilewright.models.latent import LatentAttention
from tilewright.models.layers import Layers
from tilewright.models.modules import Part
from tilewright.models.step import WAYS, Memory, Step

Runs = list[tuple[slice, Batch]]


class Decoder(nn.Module):
    """With `mtp`, the last of its blocks is the checkpoint's MTP layer, which only `draft` runs."""

    model: Any

    def __init__(self, config: Any, dtype: torch.dtype, *, mtp: bool = False) -> None:
        super().__init__()
        layers, self.depth = Layers(config, dtype), int(config.num_hidden_layers)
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
        for block, memory in zip(self.blocks[: self.depth], memories, strict=True):
            x = _run(block, x, memory)
        return cast(Tensor, self.model.norm(x))

    def draft(self, next_ids: Tensor, hidden: Tensor, memory: Memory) -> Tensor:
        """From each token's hidden state and the token after it, a state that predicts the one after that."""
        block: Any = self.blocks[self.depth]
        both = torch.cat([block.enorm(self.model.embed_tokens(next_ids)), block.hnorm(hidden)], dim=1)
        return cast(Tensor, block.final_layernorm(_run(block, block.eh_proj(both), memory)))

    def warm_up(self, caches: Sequence[list[Tensor]], drafts: int = 0) -> None:
        """Compiles the kernels, so that no request waits for that. It spoils the caches' first items."""
        for count, drafted in {(count, 0) for count in WAYS} | {(drafts + 1, drafts)}:
            step, ids = Step([count], [count], [drafted]), torch.zeros(count, dtype=torch.int64)
            memories = []
            for block, own in zip(self.blocks, caches, strict=True):
                for cache in own:
                    cache[: drafts + 1] = 0
                if block.self_attn.recurrent:
                    memories.append(Memory(own, step.in_slots(torch.arange(drafts + 1)[None])))
                else:
                    memories.append(Memory(own, step.in_pages(ids[None], own[0].shape[1])))
            hidden = self(self.model.embed_tokens(ids), memories[: self.depth])
            self.lm_head((self.draft(ids, hidden, memories[-1]) if drafts else hidden)[-1:])


def _run(block: Block, x: Tensor, memory: Memory) -> Tensor:
    bounds = accumulate((len(batch.positions) for batch in memory.batches), initial=0)
    runs = [(slice(*span), batch) for span, batch in zip(pairwise(bounds), memory.batches, strict=True)]
    layer, normed = block.self_attn, block.input_layernorm(x)
    if isinstance(layer, LatentAttention):
        x = x + _attend(layer, normed, runs, memory.caches)
    else:
        x = x + _recur(layer, normed, runs, memory)
    return cast(Tensor, x + block.mlp(block.post_attention_layernorm(x)))


def _attend(layer: LatentAttention, x: Tensor, runs: Runs, caches: list[Tensor]) -> Tensor:
    """All rows are stored first, since a request may share a prefix that another computes in this step."""
    batches = [batch for _, batch in runs]
    pages, rows = (_join([batch.places[axis] for batch in batches]) for axis in (0, 1))
    whole = replace(batches[0], positions=_join([batch.positions for batch in batches]), places=(pages, rows))
    projected = layer.store(x, whole, caches)
    return layer.output(
        x, _join([layer.attend(projected.queries(run), batch, caches) for run, batch in runs])
    )


def _recur(layer: DeltaAttention, x: Tensor, runs: Runs, memory: Memory) -> Tensor:
    parts = []
    for number, (run, batch) in enumerate(runs):
        parts.append(layer(x[run], batch, memory.caches))
        if number in memory.snapshots:
            source, target = memory.snapshots[number]
            for cache in memory.caches:
                cache[target] = cache[source]
    return _join(parts)


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
