"""Our own families' base model, a module at a time: for hooks, adapters, hidden states and many ranks."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache
from transformers.modeling_outputs import MoeModelOutputWithPast

from tilewright.integrations.transformers._changes import find_changes
from tilewright.integrations.transformers._handover import copy_caches
from tilewright.integrations.transformers.inference import NO_GRADIENTS, inferred, untraced
from tilewright.integrations.transformers.paged_cache import PagedLayers, cached_columns
from tilewright.integrations.transformers.releases import CACHE, wanted_states
from tilewright.models.batch import Padding
from tilewright.models.block import Block, hidden_states_in
from tilewright.models.latent import LatentAttention
from tilewright.models.modules import Linear

_REFUSED = ("output_attentions", "output_router_logits", "cu_seq_lens_q", "cu_seq_lens_k", "seq_idx")


class Head(Linear):
    @untraced
    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            logits = super().forward(x)
        return inferred(logits, [x, self.weight])


@untraced
def forward(
    decoder: Any,
    input_ids: Tensor | None = None,
    attention_mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    cache: Cache | None = None,
    inputs_embeds: Tensor | None = None,
    use_cache: bool | None = None,
    **options: Any,
) -> Any:
    """In place of the base model's own, which builds masks of tokens by keys."""

    def option(name: str) -> Any:
        return getattr(decoder.config, name, None) if options.get(name) is None else options[name]

    for name in _REFUSED:
        if option(name) is not None and option(name) is not False:
            raise ValueError(f"an accelerated model does not take {name}")
    if option("is_causal") is False:
        raise ValueError("an accelerated model does not take is_causal=False")
    if (input_ids is None) == (inputs_embeds is None):
        raise ValueError("give exactly one of input_ids and inputs_embeds")
    if inputs_embeds is not None and inputs_embeds.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"inputs_embeds requires grad, but {NO_GRADIENTS}: use torch.no_grad()")
    blocks, changed = current_blocks(decoder)
    x = decoder.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
    if x.ndim != 3 or 0 in x.shape:
        raise ValueError(f"the input must be a batch of one or more tokens, not {list(x.shape[:-1])}")

    cache = options.get("past_key_values") if cache is None else cache
    returned = cache is not None or (decoder.config.use_cache if use_cache is None else use_cache)
    cache = DynamicCache() if cache is None else cache
    cached, real = _split_mask(attention_mask, cached_columns(cache, len(x)), x.shape[1])
    positions = _positions(position_ids, cached.shape[1], real.shape)
    may_be_packed = position_ids is not None and attention_mask is None and not returned
    if may_be_packed and not hasattr(decoder.config, "index_topk") and (positions.diff() != 1).any():
        raise ValueError(  # transformers would mask them apart in dense attention
            "position_ids that jump, with no attention_mask and no cache, mark packed sequences, which an "
            "accelerated model does not take: give each sequence a row"
        )
    mixers = [block.self_attn for block in blocks]
    past = PagedLayers.inside(cache, mixers, cached, x.dtype, partial(copy_caches, blocks))

    depth, wanted = len(blocks), wanted_states(decoder, len(blocks) + 1, option("output_hidden_states"))
    with torch.no_grad():
        states = _run(decoder, blocks, x, real, positions, past, wanted, changed)
    states = {i: inferred(state, chain([x], decoder.parameters())) for i, state in states.items()}
    reported: Any = tuple(states[i] if i in wanted else None for i in range(depth + 1)) if wanted else None
    fields: dict[str, Any] = {CACHE: cache if returned else None}
    output = MoeModelOutputWithPast(last_hidden_state=states[depth], hidden_states=reported, **fields)
    return output.to_tuple() if option("return_dict") is False else output


def current_blocks(decoder: Any) -> tuple[list[Block], bool]:
    """The layers to run, and whether they have changes to honour."""
    blocks = list(islice(decoder.layers, decoder.config.num_hidden_layers))  # an early exit lowers that
    changed = find_changes(decoder, blocks, decoder._replaced)
    check_first(blocks)
    follow_rotary(decoder, blocks)
    return blocks, changed


def check_first(blocks: Sequence[Block]) -> None:
    if not blocks:
        raise ValueError("the model has no layers")
    attention = blocks[0].self_attn
    if isinstance(attention, LatentAttention) and attention.sparse and attention.indexer is None:
        raise ValueError("indexer_types must start with 'full': the first layer has no indexer to share")


def follow_rotary(decoder: Any, blocks: Iterable[Block]) -> bool:
    """Whether that changed any."""
    rotary, mixers = decoder._rotary(decoder), (block.self_attn for block in blocks)
    behind = [each for each in mixers if isinstance(each, LatentAttention) and each.rotary is not rotary]
    for attention in behind:
        attention.rotary = rotary
    return bool(behind)


def candidate_generator(model: Any, generation_config: Any, **arguments: Any) -> Any:
    if generation_config.use_mtp:  # transformers would build that layer from our classes
        raise ValueError("an accelerated model does not take use_mtp")
    return type(model)._get_candidate_generator(model, generation_config, **arguments)


def _run(
    decoder: Any,
    blocks: list[Block],
    x: Tensor,
    real: Tensor,
    positions: Tensor,
    past: PagedLayers,
    wanted: Container[int],
    changed: bool,
) -> dict[int, Tensor]:
    """The inputs of the `wanted` layers, by number, and then the normalised output.

    A hook may look at any column, so a `changed` model gets them all at once, and with their padding.
    """
    assert past.sequences is not None
    states: dict[int, Tensor] = defaultdict(lambda: torch.zeros_like(x))
    ranks, changed = decoder._ranks.begin(past.sequences, x, real, positions, changed)
    for columns, drafts in past.pieces(real, ranks, whole=changed):
        mask, batch = decoder._ranks.piece(past.sequences, real[:, columns], positions[:, columns], drafts)
        if changed:
            seen = torch.cat([past.real, real[:, : columns.stop]], dim=1) & (batch.seqlens > 0)[:, None]
            batch.padding = Padding(mask, seen, decoder._ranks.add_up)
        tokens = x[:, columns] if changed else x[:, columns][mask]
        for i, (block, caches) in enumerate(zip(blocks, past.sequences.caches, strict=True)):
            if i in wanted:
                states[i][:, columns][mask] = batch.pack(tokens)
            tokens = hidden_states_in(block(tokens, batch=batch, caches=caches))
        states[len(blocks)][:, columns][mask] = batch.pack(decoder.norm(tokens))
    decoder._ranks.end(past.sequences, states.values())
    if real.all():
        return states
    # Padding repeats the token before it, so that the last column predicts the next token on either side.
    latest = (torch.arange(real.shape[1]) * real).cummax(dim=1).values
    return {i: state[torch.arange(len(real))[:, None], latest] for i, state in states.items()}


def _split_mask(mask: Tensor | None, cached: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """Which of the cached columns, and which of the new ones, are not padding."""
    requests, past = cached.shape
    if mask is None:
        return cached, torch.ones(requests, columns, dtype=torch.bool)
    if not isinstance(mask, Tensor) or mask.shape != (requests, past + columns):
        given = list(mask.shape) if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
        raise ValueError(
            f"attention_mask must be [{requests}, {past + columns}], for {past} cached tokens and "
            f"{columns} new ones, not {given}"
        )
    return mask[:, :past] != 0, mask[:, past:] != 0


def _positions(given: Tensor | None, past: int, shape: torch.Size) -> Tensor:
    if given is None:
        return torch.arange(past, past + shape[1]).expand(shape)
    if given.shape not in (shape, (1, shape[1])) or given.is_floating_point():
        raise ValueError(
            f"position_ids must be integers of {list(shape)}, not {given.dtype} of {list(given.shape)}"
        )
    return given.long().expand(shape)
