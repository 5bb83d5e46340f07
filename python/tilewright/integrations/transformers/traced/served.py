"""A causal model's step, for an engine that has a scheduler and a cache of its own."""

from typing import Any

import torch
from torch import Tensor

from tilewright.integrations.transformers.traced.decoder import DecoderCall, is_decoder, run_packed
from tilewright.integrations.transformers.traced.state import State
from tilewright.integrations.transformers.traced.steps import Steps
from tilewright.models.batch import Batch
from tilewright.models.sequences import PAGE
from tilewright.torch.aten.tensors import Unsupported, need


class ServedStep:
    """The step that `generate` would run, on the same weights. It takes up to `most` tokens at once."""

    def __init__(self, model: Any, most: int) -> None:
        try:
            need(is_decoder(model), "it is not a causal decoder with a cache")
            state = State(model)
            need(state.obstacle is None, f"{state.obstacle}")
            call = DecoderCall(model, Steps(state), {"input_ids": torch.zeros(1, 1, dtype=torch.int64)})
            self._step = step = call._step
            need("logits" in step.facts.fields, "it gives no logits")
            is_general = all(step.takes(tokens=count) for count in range(1, most + 1))
            need(is_general, "its code branches on the number of tokens")
        except Unsupported as reason:
            raise ValueError(
                f"Tilewright cannot serve {type(model).__name__}, which does not compile whole: {reason}"
            ) from None
        self._layers = [layer.empty_caches(PAGE, model.dtype) for layer in step.facts.layers]
        self.empty_pools = [pool for pools in self._layers for pool in pools]

    def __call__(self, ids: Tensor, batch: Batch, pools: list[Tensor], kept: Tensor) -> Tensor:
        """The logits of the `kept` tokens. `pools` are like `empty_pools`, but have pages."""
        rest = iter(pools)
        caches = [[next(rest) for _ in own] for own in self._layers]
        tokens = {"input_ids": ids.long(), "position_ids": batch.positions}
        results = run_packed(self._step, tokens, batch, caches, kept.long())
        return results[self._step.facts.fields.index("logits")][:, 0]
