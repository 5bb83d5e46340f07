"""A causal model's step, for an engine that has a scheduler and a cache of its own."""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from tilewright.integrations.transformers.releases import STATEFUL_LAYERS
from tilewright.integrations.transformers.state import State
from tilewright.integrations.transformers.traced.decoder import DecoderCall, Facts, is_decoder, run_packed
from tilewright.integrations.transformers.traced.steps import Steps
from tilewright.models.batch import Batch
from tilewright.models.sequences import PAGE
from tilewright.models.traced.program import Step
from tilewright.torch.aten.tensors import Unsupported, need


def has_states(config: Any) -> bool:
    """Whether transformers' cache for it has more than keys and values. This needs no trace."""
    try:
        layers = DynamicCache(config=config).layers
    except (AttributeError, KeyError, ValueError):  # the trace will give the reason
        return False
    return any(isinstance(layer, STATEFUL_LAYERS) for layer in layers)


class ServedStep:
    """The step that `generate` would run, on the same weights. It keeps each request's states in a slot."""

    def __init__(self, model: Any, tokens: int, length: int) -> None:
        """It must be right for up to so many `tokens` at once, of requests of up to that `length`."""
        try:
            self._step = _only_step(model, tokens, length)
        except Unsupported as reason:
            raise ValueError(
                f"Tilewright cannot serve {type(model).__name__}, which does not compile whole for a context "
                f"of {length} tokens: {reason}"
            ) from None
        self._layers = [(x.recurrent, x.empty_caches(PAGE, model.dtype)) for x in self._step.facts.layers]
        self.empty_pools = [pool for recurrent, pools in self._layers if not recurrent for pool in pools]
        self._states = [pool for recurrent, pools in self._layers if recurrent for pool in pools]
        self.slot_bytes = sum(x.shape[1:].numel() * x.itemsize for x in self._states)

    def make_slots(self, count: int) -> None:
        self._states = [x.new_empty(count, *x.shape[1:]) for x in self._states]

    def __call__(self, ids: Tensor, batch: Batch, pools: list[Tensor], kept: Tensor) -> Tensor:
        """The logits of the `kept` tokens. `pools` are like `empty_pools`, but have pages.

        A request must keep its one of `batch.slots` [B, 1] from its first token on.
        """
        if self._states:
            assert batch.slots is not None
            for slot in batch.slots[batch.seqlens == batch.cu_seqlens.diff(), 0].tolist():
                for pool in self._states:
                    pool[slot] = 0
        paged, states = iter(pools), iter(self._states)
        caches = [[next(states if recurrent else paged) for _ in own] for recurrent, own in self._layers]
        tokens = {"input_ids": ids.long(), "position_ids": batch.positions}
        results = run_packed(self._step, tokens, batch, caches, kept.long())
        return results[self._step.facts.fields.index("logits")][:, 0]


def _only_step(model: Any, tokens: int, length: int) -> Step[Facts]:
    need(is_decoder(model), "it is not a causal decoder with a cache")
    steps = Steps(State(model))
    if steps.state.obstacle:
        raise Unsupported(steps.state.obstacle)
    step, last = (
        DecoderCall(model, steps, {"input_ids": torch.zeros(1, count, dtype=torch.int64)})._step
        for count in (1, length)
    )
    need("logits" in step.facts.fields, "it gives no logits")
    is_general = last is step and all(step.takes(tokens=count) for count in range(1, tokens + 1))
    need(is_general, "its code changes with the number of tokens")
    return step
