"""A cache's contents, from transformers' layers to our pools and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from tilewright.integrations.transformers.paged_cache import PagedLayers
from tilewright.integrations.transformers.traced.kept import Kept, Where
from tilewright.models.sequences import Sequences


def _where(real: Tensor, sequences: Sequences) -> Where:
    slots = torch.tensor([request.slots[request.length] for request in sequences.requests])
    return Where(real, sequences.places(), slots)


@torch.no_grad()
def copy_to_pages(kept: Sequence[Kept], layers: list[Any], real: Tensor, sequences: Sequences) -> None:
    sequences.extend(real.sum(dim=1).tolist(), real.nonzero()[:, 1])
    where = _where(real, sequences)
    for each, pools in zip(kept, sequences.caches, strict=True):
        each.read(layers[each.index], pools, where)


def leave_pages(cache: Any, config: Any) -> None:
    """Makes a cache of ours one of transformers' own again. Any other stays as it is."""
    ours = next(iter(getattr(cache, "layers", ())), None)
    if not isinstance(ours, PagedLayers):
        return
    ours.check_finished()
    sequences = ours.sequences
    if sequences is not None and not ours.traced:
        raise ValueError("the cache was filled by a model with other layers")
    is_plain = not any(each.recurrent for each in ours.traced)
    if not is_plain and sequences is not None and any(len(each.slots) > 1 for each in sequences.requests):
        raise ValueError("the model's own code cannot take over recorded drafts: crop the cache first")
    vars(cache).pop("get_seq_length", None)
    if is_plain:  # these keep all their columns, so that the cache can still be cropped
        count = max((each.index + 1 for each in ours.traced), default=0)
        cache.layers = [DynamicLayer() for _ in range(count)]  # type: ignore[no-untyped-call]
        cache.layer_class_to_replicate = DynamicLayer
    else:
        cache.layers, cache.layer_class_to_replicate = DynamicCache(config=config).layers, None
    if sequences is not None and ours.real.numel():
        where = _where(ours.real, sequences)
        for each, pools in zip(ours.traced, sequences.caches, strict=True):
            each.write(cache.layers[each.index], pools, where)
    if ours.record_past and not is_plain:
        cache.activate_past_recording(recurrent_states_to_keep=ours.recurrent_states_to_keep)
