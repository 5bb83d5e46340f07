"""Quantises the products' weights of a model that holds floats."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from tilewright.models.arena import Arena
from tilewright.models.packed import PackedTensor
from tilewright.models.quantized.matrices import join
from tilewright.models.quantized.rounding import check_kind, quantize
from tilewright.models.quantized.schemes import method_of, settings_of

# Routers and indexers make choices, which rounding would change. They and adapters are small.
_KEPT = re.compile(r"(^|\.)(gate|router|shared_expert_gate|weights_proj|lora_\w+)(\.|$)")
_STACKS = ("gate_up_proj", "up_proj", "down_proj")


def is_transposed(model: nn.Module, parameter: str) -> bool:
    """Whether its module keeps it as [in, out]."""
    path, _, leaf = parameter.rpartition(".")
    module = model.get_submodule(path)
    return _is_conv1d(module) or (leaf in _STACKS and getattr(module, "is_transposed", False))


def _is_conv1d(module: nn.Module) -> bool:
    return (type(module).__module__, type(module).__name__) == ("transformers.pytorch_utils", "Conv1D")


def candidates(model: Any) -> Iterator[str]:
    """The names of the weights of linear layers and experts, apart from the head's and shared ones."""
    head, exact = (
        model.get_output_embeddings(),
        set(getattr(model, "_keep_in_fp32_modules_strict", None) or ()),
    )
    uses = Counter(id(x) for _, x in model.named_parameters(remove_duplicate=False))
    tied = {name for pair in getattr(model, "all_tied_weights_keys", {}).items() for name in pair}
    for path, module in model.named_modules():
        if module is head or _KEPT.search(path) or not exact.isdisjoint(path.split(".")):
            continue
        is_linear = isinstance(module, nn.Linear) or _is_conv1d(module)
        for leaf in ("weight",) if is_linear else _STACKS if hasattr(module, "is_transposed") else ():
            weight, name = module._parameters.get(leaf), f"{path}.{leaf}"
            is_plain = type(weight) is nn.Parameter and weight.is_floating_point() and weight.itemsize > 1
            if is_plain and weight.numel() > 0 and uses[id(weight)] == 1 and name not in tied:
                yield name


def put(model: nn.Module, name: str, weight: Tensor) -> None:
    path, _, leaf = name.rpartition(".")
    parameter = nn.Parameter(weight, requires_grad=False)
    vars(parameter)["_is_hf_initialized"] = True
    setattr(model.get_submodule(path), leaf, parameter)


def check_quantizable(config: Any, kind: str) -> None:
    check_kind(kind)
    if settings := settings_of(config):
        raise ValueError(
            f"quantize={kind!r} is for floats, but the model is in {method_of(settings)} already"
        )


def check_weights(model: Any, kind: str) -> None:
    check_quantizable(model.config, kind)
    for name, weight in model.named_parameters():
        if isinstance(weight, PackedTensor) and getattr(weight.origin, "kind", None) != kind:
            raise ValueError(f"quantize={kind!r} is for floats, but {name} is quantised already")


def quantize_in_place(model: Any, kind: str) -> None:
    arena = Arena()
    for name in list(candidates(model)):
        weight, swaps = model.get_parameter(name), is_transposed(model, name)
        matrices = {name: quantize(weight.mT if swaps else weight, kind, weight.dtype)}
        made = join([name], matrices.pop, matrices[name].shape, arena).packed(weight.dtype)
        put(model, name, made.mT if swaps else made)
