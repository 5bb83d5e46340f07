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
        for pool, x in zip(pools, (source.keys, source.values), strict=True):
            # A sliding layer has let go of the columns before its window.
            whole = torch.nn.functional.pad(x, (0, 0, real.shape[1] - x.shape[2], 0))
            pool[batch.places] = whole.transpose(1, 2)[real]


def leave_pages(cache: Any) -> None:
    """Makes a cache of ours one of transformers' own again. Any other stays as it is."""
    ours = next(iter(getattr(cache, "layers", ())), None)
    if not isinstance(ours, PagedLayers):
        return
    ours.check_finished()
    if ours.sequences is not None and not ours.traced:
        raise ValueError("the cache was filled by a model with other layers")
    cache.layers, cache.layer_class_to_replicate = [], DynamicLayer
    if ours.sequences is None or not ours.real.numel():
        return
    places = ours.sequences.places()
    for layer, pools in zip(ours.traced, ours.sequences.caches, strict=True):
        cache.update(*(unpack(pool[places], ours.real).transpose(1, 2) for pool in pools), layer.index)
