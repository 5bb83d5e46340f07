"""Keys and values, from transformers' layers of a cache to our pages and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from tilewright.integrations.transformers.paged_cache import PagedLayers
from tilewright.integrations.transformers.traced.plug_ins import CachedLayer
from tilewright.models.batch import unpack
from tilewright.models.sequences import Sequences


@torch.no_grad()
def copy_to_pages(
    cached: Sequence[CachedLayer], layers: list[Any], real: Tensor, sequences: Sequences
) -> None:
    batch = sequences.extend(real.sum(dim=1).tolist(), real.nonzero()[:, 1])
    for layer, pools in zip(cached, sequences.caches, strict=True):
        source = layers[layer.index]
        # A sliding layer has let go of the columns before its window.
        parts = [
            torch.nn.functional.pad(x, (0, 0, real.shape[1] - x.shape[2], 0)).transpose(1, 2)[real]
            for x in (source.keys, source.values)
        ]
        for pool, rows in zip(pools, [torch.cat(parts, -1)[:, 0]] if layer.is_latent else parts, strict=True):
            pool[batch.places] = rows


def leave_pages(cache: Any) -> None:
    """Makes a cache of ours one of transformers' own again. Any other stays as it is."""
    ours = next(iter(getattr(cache, "layers", ())), None)
    if not isinstance(ours, PagedLayers):
        return
    ours.check_finished()
    if ours.sequences is not None and not ours.traced:
        raise ValueError("the cache was filled by a model with other layers")
    vars(cache).pop("get_seq_length", None)
    cache.layers, cache.layer_class_to_replicate = [], DynamicLayer
    if ours.sequences is None or not ours.real.numel():
        return
    places = ours.sequences.places()
    for layer, pools in zip(ours.traced, ours.sequences.caches, strict=True):
        parts: Sequence[Tensor] = [unpack(pool[places], ours.real) for pool in pools]
        if layer.is_latent:
            parts = parts[0][:, :, None].split_with_sizes([layer.keys[1], layer.values[1]], dim=-1)
        cache.update(*(x.transpose(1, 2) for x in parts), layer.index)
