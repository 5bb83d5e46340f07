"""Saving all of a checkpoint. transformers' models have no place for its MTP layers, and would drop them."""

import functools
import inspect
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tilewright.files import staged
from tilewright.integrations.transformers.quantized.saving import weights_in
from tilewright.models.quantized.layouts import find_matrices, name_of, read_matrix
from tilewright.models.quantized.schemes import scheme_of, settings_of
from tilewright.models.settings import ARCHITECTURES

_LAYER = re.compile(r"model\.layers\.(\d+)\.(.+)")

Layer = dict[str, Tensor]


def install(modeling: ModuleType) -> None:
    """Changes the classes themselves. transformers has no hook around a load or a save, and a registered
    subclass would reach only those who load by `AutoModelForCausalLM`."""
    [native] = (getattr(modeling, name) for name in ARCHITECTURES.values() if hasattr(modeling, name))
    stock_load, stock_save = native._load_pretrained_model, native.save_pretrained
    parameters = list(inspect.signature(stock_save).parameters)[2:]

    @functools.wraps(stock_load)
    def load(
        model: Any, state_dict: Any, checkpoint_files: list[str] | None, *args: Any, **options: Any
    ) -> Any:
        if checkpoint_files:  # an adapter's come later, and have none
            model._mtp_layers = _mtp_layers_of(model) or _read_mtp_layers(checkpoint_files)
            model._mtp_settings = getattr(model, "_mtp_settings", None) or settings_of(model.config)
        return stock_load(model, state_dict, checkpoint_files, *args, **options)

    @functools.wraps(stock_save)
    def save(model: Any, save_directory: str | os.PathLike[str], *args: Any, **options: Any) -> Any:
        options = dict(zip(parameters, args, strict=False)) | options
        is_adapter, target = getattr(model, "_hf_peft_config_loaded", False), Path(save_directory)
        if is_adapter or options.get("distributed_checkpoint") or target.is_file():
            return stock_save(model, save_directory, **options)
        weights = weights_in(target, options.get("variant"))
        # The stage has the target's name, which is also the name to push it under.
        with _with_mtp_layers(model, weights) as tensors, staged(target, weights) as stage:
            if options.get("state_dict") is not None:
                options["state_dict"] = {**options["state_dict"], **tensors}
            return stock_save(model, stage, **options)

    # The model without its head has no MTP layers, and must not replace a checkpoint that has them.
    [family] = (base for base in native.__bases__ if base.__module__ == native.__module__)
    native._load_pretrained_model, family.save_pretrained = staticmethod(load), save


def _mtp_layers_of(model: Any) -> list[Layer]:
    return getattr(model, "_mtp_layers", [])


def _read_mtp_layers(files: Iterable[str | Path]) -> list[Layer]:
    """The tensors are mapped, so they take no memory until they are saved, and outlive their files."""
    places: dict[int, dict[str, tuple[str | Path, str]]] = {}
    for file in files:
        if str(file).endswith(".safetensors"):
            with safe_open(file, "pt") as tensors:
                for found in filter(None, map(_LAYER.fullmatch, tensors.keys())):
                    places.setdefault(int(found[1]), {})[found[2]] = file, found[0]
    opened: Any = functools.cache(lambda file: safe_open(file, "pt"))
    return [
        {name: opened(file).get_tensor(key) for name, (file, key) in layer.items()}
        for _, layer in sorted(places.items())
        if any(name.startswith("eh_proj.") for name in layer)
    ]


@contextmanager
def _with_mtp_layers(model: Any, replaced: list[Path]) -> Iterator[Layer]:
    """Meanwhile its `state_dict` has them, and its config declares as many as there are."""
    config, layers = model.config, _mtp_layers_of(model)
    declared = getattr(config, "num_nextn_predict_layers", 0)
    if declared and not layers and _hold_mtp_layers(replaced):
        raise ValueError(
            f"saving would drop the MTP layer in {replaced[0].parent}, which this model lacks: save it "
            "elsewhere, or import tilewright.torch before loading it"
        )
    if layers and not settings_of(config):
        layers = [_widen(layer, model._mtp_settings, model.dtype) for layer in layers]
    tensors = {
        f"model.layers.{number}.{name}": tensor
        for number, layer in enumerate(layers, start=config.num_hidden_layers)
        for name, tensor in layer.items()
    }
    differs = (declared or 0) != len(layers)
    try:
        if differs:
            config.num_nextn_predict_layers = len(layers)
        with model.register_state_dict_post_hook(lambda _, state, *__: state.update(tensors)):
            yield tensors
    finally:
        if differs:
            config.num_nextn_predict_layers = declared


def _hold_mtp_layers(files: list[Path]) -> bool:
    try:
        return bool(_read_mtp_layers(files))
    except SafetensorError:  # a damaged checkpoint may be replaced
        return False


def _widen(layer: Layer, settings: dict[str, Any], dtype: torch.dtype) -> Layer:
    """For a model that was loaded with dequantize=True. `settings` are its checkpoint's."""
    wide, narrow = dict(layer), (name for name, x in layer.items() if x.itemsize == 1)
    for name, roles in find_matrices(layer, narrow).items() if settings else ():
        stored = {role: wide.pop(name_of(name, role)) for role in roles}
        wide[name] = read_matrix(name, stored, scheme_of(settings)).weight().dequantize(dtype)
    return wide
