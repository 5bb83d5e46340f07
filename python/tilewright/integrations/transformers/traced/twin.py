"""A copy of a model's modules, so that a trace changes nothing in the model, and other threads may run it."""

import copy
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig

from tilewright.integrations.transformers.state import AROUND, HOOKS, State
from tilewright.integrations.transformers.traced.eager import restore_linear_layer
from tilewright.torch.aten.tensors import Unsupported, need


def by_name(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {f"weight{number}_": tensor for number, tensor in enumerate(tensors)}


def make_twin(model: Any, weights: Mapping[int, Tensor], **implementations: str) -> Any:
    """It has no hooks, and `weights` in place of the tensors with those ids."""
    memo: dict[int, Any] = dict(weights)
    for module in model.modules():
        memo |= {id(table): OrderedDict() for name in HOOKS if (table := vars(module).get(name))}
    memo |= {id(vars(model)[name]): None for name in AROUND if name in vars(model)}
    try:
        twin = copy.deepcopy(model, memo)
    except (TypeError, RuntimeError) as error:
        raise Unsupported(f"it cannot be copied for a trace ({error})") from error
    for name in AROUND:
        vars(twin).pop(name, None)
    for module in twin.modules():
        restore_linear_layer(module)
        vars(module).pop("_output_capturing_hooks_installed", None)
    for config in memo.values():
        if isinstance(config, PreTrainedConfig):
            for option, chosen in implementations.items():
                vars(config)[f"_{option}_implementation_internal"] = chosen
    return twin


@contextmanager
def unchanged(twin: Any) -> Iterator[None]:
    """A program would not repeat a change to an attribute."""
    before = State(twin)
    with torch.inference_mode(False), torch.no_grad():
        yield
    need(State(twin).is_like(before), "it keeps state in its modules")
