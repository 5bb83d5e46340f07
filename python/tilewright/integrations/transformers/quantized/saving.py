"""Saves packed weights as their checkpoint had them, or as compressed-tensors' if we quantised them."""

import functools
import inspect
import math
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from tilewright.files import staged
from tilewright.models.packed import PackedTensor
from tilewright.models.quantized.layouts import name_of
from tilewright.models.quantized.matrices import Matrix
from tilewright.models.quantized.schemes import method_of, settings_of

_ROWS = 1 << 32  # a label is the number of a parameter times this, plus that of a row


def install(modeling: ModuleType) -> None:
    stock_save = modeling.PreTrainedModel.save_pretrained
    parameters = list(inspect.signature(stock_save).parameters)[2:]

    @functools.wraps(stock_save)
    def save(model: Any, save_directory: str | os.PathLike[str], *args: Any, **options: Any) -> Any:
        options = dict(zip(parameters, args, strict=False)) | options
        is_adapter, target = getattr(model, "_hf_peft_config_loaded", False), Path(save_directory)
        is_ours = _once_packed(model) or any(isinstance(x, PackedTensor) for x in model.parameters())
        if is_adapter or target.is_file() or not is_ours:
            return stock_save(model, save_directory, **options)
        if options.get("distributed_checkpoint"):
            raise ValueError("distributed_checkpoint is not implemented for packed weights")
        state = dict(options.get("state_dict") or model.state_dict())
        tensors, settings = _stored(model, state, modeling.remove_tied_weights_from_state_dict)
        options |= {"state_dict": tensors, "save_original_format": False}
        with _described(model, settings), staged(target, weights_in(target, options.get("variant"))) as stage:
            return stock_save(model, stage, **options)

    modeling.PreTrainedModel.save_pretrained = save


def weights_in(directory: Path, variant: str | None) -> list[Path]:
    """A checkpoint's one file, or its shards and their index."""
    own = re.escape(f".{variant}") if variant else ""
    name = re.compile(rf"model{own}(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index{own}\.json")
    return sorted(path for path in directory.glob("model*") if name.fullmatch(path.name))


@contextmanager
def _described(model: Any, settings: dict[str, Any]) -> Iterator[None]:
    """Meanwhile its config has these settings, and it has no quantiser, which would replace the tensors."""
    quantizer, own = vars(model).pop("hf_quantizer", None), vars(model.config).get("quantization_config")
    is_changed = settings != settings_of(model.config)
    try:
        if is_changed:
            model.config.quantization_config = settings
        yield
    finally:
        if own is not None:
            model.config.quantization_config = own
        elif is_changed:
            del model.config.quantization_config
        if quantizer:
            model.hf_quantizer = quantizer


def _once_packed(model: Any) -> set[str]:
    return getattr(getattr(model, "hf_quantizer", None), "packed", set())


def _without(settings: dict[str, Any], model: Any, widened: dict[str, Tensor]) -> dict[str, Any]:
    """The checkpoint's settings, less the weights that have since been replaced by floats."""
    if not widened:
        return settings
    key = "ignore" if method_of(settings) in ("compressed-tensors", "modelopt") else "modules_to_not_convert"
    names = {name.removesuffix(".weight") for name in (*widened, *revert_weight_conversion(model, widened))}
    return settings | {key: sorted({*(settings.get(key) or ()), *names})}


def _stored(model: Any, state: dict[str, Tensor], untie: Any) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The checkpoint's tensors and its `quantization_config`.

    A packed weight's rows are replaced by labels, which show how transformers would name and split it.
    """
    settings, origins, labels = settings_of(model.config), list[Matrix](), dict[int, Tensor]()
    names = {name for name, x in state.items() if isinstance(x, PackedTensor)}
    for name, x in list(state.items()):
        if not isinstance(x, PackedTensor):
            continue
        if not isinstance(origin := x.origin, Matrix) or bool(origin.pieces) != bool(settings):
            source = (
                f"a {method_of(settings)} checkpoint" if settings else "a format of its own, such as GGUF's"
            )
            raise ValueError(f"{name} is packed, and saving is not implemented for weights from {source}")
        if id(origin) not in labels:
            rows = torch.arange(math.prod(origin.shape[:-1])).view(*origin.shape[:-1], 1)
            labels[id(origin)] = rows + _ROWS * len(origins)
            origins.append(origin)
        state[name] = labels[id(origin)].mT if x.is_transposed else labels[id(origin)]
    state = untie(state, model)
    settings = _without(
        settings, model, {name: state[name] for name in _once_packed(model) - names & {*state}}
    )
    tensors = revert_weight_conversion(model, {name: x for name, x in state.items() if name not in names})
    groups: dict[tuple[str, int | None], list[str]] = defaultdict(list)
    unusual = []  # which compressed-tensors has no layout for
    for name, rows in revert_weight_conversion(model, {n: x for n, x in state.items() if n in names}).items():
        if rows.ndim > 2 or rows.shape[-1] > 1:
            unusual.append(name)
        rows, (number, first) = rows if rows.shape[-1] == 1 else rows.mT, divmod(int(rows.min()), _ROWS)
        origin, count = origins[number], rows.numel()
        is_piece = not origin.pieces or count * len(origin.pieces) == math.prod(origin.shape[:-1])
        if not is_piece or not rows.flatten().equal(rows.min() + torch.arange(count)):
            raise ValueError(f"transformers reorders {name} to save it, which a packed weight cannot follow")
        stored = (
            origin.stored(first // count) if origin.pieces else _compressed(origin, first, rows.shape[:-1])
        )
        tensors |= {name_of(name, role): _apart(x) for role, x in stored.items()}
        size = origin.shape[-1] // origin.parts["scales"].shape[-1] if origin.kind == "int4" else None
        groups[origin.kind, size].append(name.removesuffix(".weight"))
    if unusual and not settings:
        warnings.warn(
            f"load this checkpoint with tilewright.torch imported: transformers alone unpacks only linear "
            f"layers, and would leave {unusual[0]} random",
            stacklevel=3,
        )
    unused = getattr(getattr(model, "hf_quantizer", None), "unused", {})
    return unused | tensors, settings or _settings(model, groups, tensors)


def _compressed(origin: Matrix, first: int, rows: torch.Size) -> dict[str, Tensor]:
    values, scales = (origin.rows(name, first, rows.numel()).view(*rows, -1) for name in origin.parts)
    if origin.kind == "int8":  # four to a word, with 128 added
        values = nn.functional.pad(values.view(torch.uint8) ^ 0x80, (0, -values.shape[-1] % 4)).view(
            torch.int32
        )
    return {"_packed": values, "_scale": scales, "_shape": torch.tensor([*rows, origin.shape[-1]])}


def _apart(x: Tensor) -> Tensor:
    """The same memory in a storage of its own. transformers would copy each view of a stack."""
    return torch.from_numpy(x.reshape(-1).view(torch.uint8).numpy()).view(x.dtype).view(x.shape)


def _settings(
    model: Any, groups: dict[tuple[str, int | None], list[str]], tensors: dict[str, Tensor]
) -> dict[str, Any]:
    """The commonest scheme is for every linear layer that is not listed elsewhere."""
    described: list[dict[str, Any]] = []
    for (kind, size), names in sorted(groups.items(), key=lambda group: -len(group[1])):
        weights = {"type": "int", "num_bits": int(kind[-1]), "symmetric": True, "dynamic": False}
        weights |= {"strategy": "group" if size else "channel", "group_size": size}
        targets = names if described else ["Linear"]
        described.append({"targets": targets, "weights": weights, "format": "pack-quantized"})
    linear = {path: module for path, module in model.named_modules() if isinstance(module, nn.Linear)}
    ignored = {path for path, module in linear.items() if not isinstance(module.weight, PackedTensor)}
    wide = (name for name, x in tensors.items() if x.ndim == 2 and x.is_floating_point())
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {f"group_{number}": group for number, group in enumerate(described)},
        "ignore": sorted(
            ignored | {name.removesuffix(".weight") for name in wide if name.endswith(".weight")}
        ),
    }
