"""What stands in for a traced model's forward."""

import inspect
from functools import cached_property, partial
from typing import Any

import torch

from tilewright.integrations.transformers.inference import untraced
from tilewright.integrations.transformers.traced.decoder import DecoderCall, is_decoder
from tilewright.integrations.transformers.traced.eager import run_eagerly
from tilewright.integrations.transformers.traced.encoder import EncoderCall
from tilewright.integrations.transformers.traced.pages import leave_pages
from tilewright.integrations.transformers.traced.state import State
from tilewright.integrations.transformers.traced.steps import Steps
from tilewright.torch.aten.tensors import Unsupported, need


class Forward:
    """Runs a call as one kernel if it can, and otherwise by the model's own code."""

    __name__ = "forward"

    def __init__(self, model: Any, is_part: bool = False) -> None:
        self._model = model
        self._is_encoder = is_part  # of a model whose config it shares
        self._is_decoder = False
        self._steps: Steps | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Forward, (self._model, self._is_encoder)

    @property
    def __code__(self) -> Any:
        """`torch.export` reads it."""
        return type(self._model).forward.__code__

    @cached_property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(type(self._model).forward.__get__(self._model))

    @untraced
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        try:
            arguments = self._by_name(args, kwargs)
            as_object = arguments.pop("return_dict", None)
            call = self._prepare(arguments)
        except Unsupported as obstacle:
            reason = str(obstacle)
        else:
            output = call.run()
            return (
                output
                if (model.config.return_dict if as_object is None else as_object)
                else output.to_tuple()
            )
        for argument in (*args, *kwargs.values()):
            leave_pages(argument)
        return run_eagerly(partial(type(model).forward, model, *args, **kwargs), reason)

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Without those that ask for nothing."""
        parameters = self.__signature__.parameters.values() if args else ()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][: len(args)]
        need(len(names) == len(args) and kwargs.keys().isdisjoint(names), "its arguments do not fit")
        given = dict(zip(names, args, strict=True)) | kwargs
        return {name: x for name, x in given.items() if x is not None and not self._is_default(name, x)}

    def _is_default(self, name: str, value: object) -> bool:
        if type(value) is dict:  # such as the outputs of no image encoders
            return not value
        return value is False and name.startswith("output_") and not getattr(self._model.config, name, False)

    def _prepare(self, arguments: dict[str, Any]) -> DecoderCall | EncoderCall:
        need(self._is_encoder or not self._model.config.is_encoder_decoder, "it has an encoder and a decoder")
        need(not torch.is_autocast_enabled("cpu"), "autocast is on")
        is_transformed = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
        need(not is_transformed and not torch._C._is_tracing(), "a mode or a transform of PyTorch's is on")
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
