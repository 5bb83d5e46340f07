"""A call of one of our own families as one kernel, from token ids to logits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import MoeCausalLMOutputWithPast

from tilewright.integrations.transformers import _forward, generation
from tilewright.integrations.transformers._changes import check_classes, is_native
from tilewright.integrations.transformers._handover import copy_caches
from tilewright.integrations.transformers.inference import inferred
from tilewright.integrations.transformers.padded import PaddedCall
from tilewright.integrations.transformers.paged_cache import PagedLayers
from tilewright.integrations.transformers.releases import CACHE
from tilewright.integrations.transformers.stand_in import StandIn
from tilewright.integrations.transformers.state import State
from tilewright.models.batch import Batch
from tilewright.models.gather import layer_of, matrix_of, norm_of
from tilewright.models.modules import is_plain
from tilewright.models.packed import PackedTensor, operand
from tilewright.models.program.step import step
from tilewright.models.ranks import Alone
from tilewright.torch.aten.tensors import need
from tilewright.torch.compiler import current_coverage

_SETTINGS = ("output_hidden_states", "output_attentions", "output_router_logits")
_WEIGHTS = (nn.Parameter, PackedTensor)


class _Bound:
    """The kernel on a model as it is. Raises Unsupported if that has changes which the kernel would miss."""

    def __init__(self, model: Any) -> None:
        _check_usual(model, model.model)
        blocks, changed = _forward.current_blocks(model.model)
        need(not changed, "a layer has a hook, an adapter or a module of another kind")
        self.blocks, self.mixers = blocks, [block.self_attn for block in blocks]
        self.kernel = step.bind(
            layers=list(map(layer_of, blocks)),
            norm=norm_of(model.model.norm),
            head=matrix_of(model.lm_head, _forward.Head),
        )
        self._model, self._state = model, State(model)

    def holds(self) -> bool:
        """The state covers neither RoPE's values nor the classes that ours stand for."""
        decoder = self._model.model
        if not self._state.holds():
            return False
        check_classes(decoder.config, decoder._replaced)
        return not _forward.follow_rotary(decoder, self.blocks)


class Whole(StandIn):
    _bound: _Bound | None = None

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        generation.install()

    def forget(self) -> None:
        """Lets go of weights that the model may no longer have."""
        self._bound = None

    def _prepare(self, arguments: dict[str, Any]) -> "_Call":
        if not ((bound := self._bound) and bound.holds()):
            self.forget()
            bound = self._bound = _Bound(self._model)
        return _Call(self._model, bound, arguments)


class _Call(PaddedCall):
    def __init__(self, model: Any, bound: _Bound, arguments: dict[str, Any]) -> None:
        super().__init__(model, arguments)
        self._model, self._bound = model, bound
        need("token_type_ids" not in self.given, "the call has token_type_ids")
        self.read_mask()
        past, columns = self.cached.shape[1], self.shape[1]
        if "position_ids" not in self.given:
            self.given["position_ids"] = torch.arange(past, past + columns)[None]

    def run(self) -> Any:
        [logits] = self.results(self._take_cache(), self._step)
        fields: dict[str, Any] = {CACHE: self.cache if self.returns_cache else None}
        return MoeCausalLMOutputWithPast(logits=inferred(logits, self._model.parameters()), **fields)

    def holds(self) -> bool:
        return self._bound.holds()

    def _take_cache(self) -> PagedLayers:
        model, mixers = self._model, self._bound.mixers
        like = self.given.get("inputs_embeds", model.model.embed_tokens.weight)
        past = PagedLayers.inside(
            self.cache, mixers, self.cached, like.dtype, partial(copy_caches, self._bound.blocks)
        )
        assert past.sequences is not None
        past.sequences.check_together()
        return past

    def _bind(
        self, inputs: dict[str, Tensor], batch: Batch, caches: list[list[Tensor]], kept: object
    ) -> Callable[[], Tensor]:
        return lambda: self._step(inputs, batch, caches, kept)[0]

    def _step(
        self, inputs: dict[str, Tensor], batch: Batch, caches: list[list[Tensor]], kept: object
    ) -> list[Tensor]:
        if coverage := current_coverage():
            coverage.compiled += 1
        decoder, has_ids = self._model.model, "input_ids" in inputs
        logits = self._bound.kernel(
            inputs["input_ids"].long() if has_ids else inputs["inputs_embeds"],
            batch.positions.long(),
            memories=[
                mixer.memory(own, batch) for mixer, own in zip(self._bound.mixers, caches, strict=True)
            ],
            embedding=operand(decoder.embed_tokens.weight) if has_ids else None,
            kept=kept,
        )
        return [logits]


def _check_usual(model: Any, decoder: Any) -> None:
    """What is around the layers."""
    need(is_native(type(model).forward), "its class has a forward of its own")
    need(type(decoder._ranks) is Alone, "it is on many ranks")
    is_ours = getattr(vars(decoder).get("forward"), "func", None) is _forward.forward
    need(
        is_ours and not decoder._forward_hooks and not decoder._forward_pre_hooks, "its base model is changed"
    )
    embedding = decoder.embed_tokens
    is_usual = is_plain(embedding, nn.Embedding) and embedding.max_norm is None
    is_usual = is_usual and is_native(nn.functional.embedding)
    need(is_usual and type(embedding.weight) in _WEIGHTS, "its embedding is changed")
    head = model.lm_head
    need(is_plain(head, _forward.Head) and type(head.weight) in _WEIGHTS, "its lm_head is changed")
    for kind in type(decoder), nn.Embedding, _forward.Head:
        need(is_native(kind.forward) and is_native(kind.__call__), f"the class {kind.__name__} is changed")
    for name in _SETTINGS:
        need(not getattr(model.config, name, None), f"its config has {name}")
    need(getattr(model.config, "is_causal", None) is not False, "its config has is_causal=False")
