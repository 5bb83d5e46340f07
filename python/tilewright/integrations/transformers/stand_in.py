"""What stands in for an accelerated model's forward."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tilewright.integrations.transformers.inference import untraced
from tilewright.torch.aten.tensors import Unsupported, need
from tilewright.torch.compiler import Coverage, current_coverage


class Call(Protocol):
    def run(self) -> Any: ...


class StandIn:
    """Runs a call as one kernel if it can, and otherwise by the forward of the model's class."""

    __name__ = "forward"

    def __init__(self, model: Any) -> None:
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model,)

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
            call = self.prepare(args, kwargs)
        except Unsupported as obstacle:
            reason = str(obstacle)
        else:
            output, as_object = call.run(), self._by_name(args, kwargs).get("return_dict")
            return (
                output
                if (model.config.return_dict if as_object is None else as_object)
                else output.to_tuple()
            )
        self._leave(*args, *kwargs.values())
        return _run_eagerly(partial(type(model).forward, model, *args, **kwargs), reason)

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """Raises Unsupported, with nothing changed, unless one kernel can serve the call."""
        arguments = self._by_name(args, kwargs)
        arguments.pop("return_dict", None)
        _check_modes()
        return self._prepare(arguments)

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
        if name == "mm_token_type_ids":  # a processor gives them for plain text too
            return type(value) is torch.Tensor and value.is_cpu and not value.any()
        return value is False and name.startswith("output_") and not getattr(self._model.config, name, False)

    def _prepare(self, arguments: dict[str, Any]) -> Call:
        raise NotImplementedError

    def _leave(self, *arguments: object) -> None:
        """Makes them fit for the forward of the model's class."""


def _check_modes() -> None:
    need(not torch.is_autocast_enabled("cpu"), "autocast is on")
    is_transformed = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    need(not is_transformed and not torch._C._is_tracing(), "a mode or a transform of PyTorch's is on")


class _Counting(TorchDispatchMode):
    def __init__(self, coverage: Coverage) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.coverage = coverage

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.coverage.count(operator)
        return operator(*args, **kwargs or {})


def _run_eagerly(call: Callable[[], Any], reason: str) -> Any:
    if (coverage := current_coverage()) is None or torch._C._len_torch_dispatch_stack():
        return call()
    if reason not in coverage.reasons:
        coverage.reasons.append(reason)
    with _Counting(coverage):
        return call()
