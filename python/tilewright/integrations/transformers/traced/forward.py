"""What stands in for a traced model's forward."""

from typing import Any

from tilewright.integrations.transformers import generation
from tilewright.integrations.transformers.stand_in import StandIn
from tilewright.integrations.transformers.state import State
from tilewright.integrations.transformers.traced.decoder import DecoderCall, is_decoder
from tilewright.integrations.transformers.traced.encoder import EncoderCall
from tilewright.integrations.transformers.traced.pages import leave_pages
from tilewright.integrations.transformers.traced.steps import Steps
from tilewright.torch.aten.tensors import Unsupported, need


class Forward(StandIn):
    def __init__(self, model: Any, is_part: bool = False) -> None:
        super().__init__(model)
        self._is_encoder = is_part  # of a model whose config it shares
        self._is_decoder = False
        self._steps: Steps | None = None
        generation.install()

    def __reduce__(self) -> tuple[Any, ...]:
        return Forward, (self._model, self._is_encoder)

    def _leave(self, *arguments: object) -> None:
        for argument in arguments:
            leave_pages(argument, self._model.config)

    def _prepare(self, arguments: dict[str, Any]) -> DecoderCall | EncoderCall:
        need(self._is_encoder or not self._model.config.is_encoder_decoder, "it has an encoder and a decoder")
        steps = self._current_steps()
        if steps.state.obstacle:
            raise Unsupported(steps.state.obstacle)
        return (DecoderCall if self._is_decoder else EncoderCall)(self._model, steps, arguments)

    def _current_steps(self) -> Steps:
        steps = self._steps
        if steps is not None and steps.state.holds():
            return steps
        state = State(self._model)
        self._is_decoder = not self._is_encoder and is_decoder(self._model)
        if steps and steps.state.is_like(state):
            steps.state = state
        else:
            steps = self._steps = Steps(state)
        return steps
