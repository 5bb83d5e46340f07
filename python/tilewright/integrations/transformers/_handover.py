"""Carrying on from a cache that transformers' own layers have filled."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tilewright.models.block import Block
from tilewright.models.latent import LatentAttention
from tilewright.models.sequences import Sequences


@torch.no_grad()
def copy_caches(blocks: Iterable[Block], layers: list[Any], real: Tensor, sequences: Sequences) -> None:
    """Fills new sequences from those layers, whose columns are tokens where `real` is true."""
    counts = real.sum(dim=1)
    batch = sequences.extend(counts.tolist(), real.nonzero()[:, 1])
    for layer, block, caches in zip(layers, blocks, sequences.caches, strict=True):
        attention = block.self_attn
        if not isinstance(attention, LatentAttention):
            assert batch.slots is not None
            caches[0][batch.slots[:, 0]] = layer.conv_states[0].mT[:, -caches[0].shape[1] :]
            caches[1][batch.slots[:, 0]] = layer.recurrent_states[0].float()
            continue
        pairs = 0 if attention.rotary.frequencies is None else len(attention.rotary.frequencies)
        rows = layer.keys[:, 0][real], _interleave(layer.values[:, 0][real], pairs)
        caches[0][batch.places] = torch.cat(rows, dim=1)
        if indexer := attention.own_indexer:
            if hasattr(layer, "indexer_keys"):  # in older releases
                keys = layer.indexer_keys[real]
            else:
                keys = layer.compressed_states["indexer"]  # with the padding at the end
                keys = keys[torch.arange(keys.shape[1]) < counts[:, None]]
            caches[1][batch.places] = keys if indexer.layout == "half" else _interleave(keys, pairs)


def _interleave(rows: Tensor, pairs: int) -> Tensor:
    """transformers stores rotated pairs as halves, whichever way they came."""
    turned = rows[:, : 2 * pairs].reshape(len(rows), 2, pairs).mT.flatten(1)
    return torch.cat([turned, rows[:, 2 * pairs :]], dim=1)
