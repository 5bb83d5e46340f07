"""Loading block-FP8 checkpoints on the CPU, where transformers would widen their weights."""

import math
from types import ModuleType
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING, register_quantizer
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from tilewright.integrations.transformers._accelerate import accelerate_in_place
from tilewright.models.settings import ARCHITECTURES, FP8_BLOCK, check_quantization


def install(modeling: ModuleType) -> None:
    del AUTO_QUANTIZER_MAPPING["fp8"]  # the checkpoint names the method, and a name is registered only once
    register_quantizer("fp8")(Quantizer)


class Quantizer(FineGrainedFP8HfQuantizer):
    """Keeps the weights of the models that we know as they are stored. Other loads are left to its base.

    transformers' layers cannot run such weights on a CPU, so the model comes back accelerated.
    """

    ours: bool | None = None

    def validate_environment(self, *args: Any, **kwargs: Any) -> None:
        if self.ours is None:
            self._environment = args, kwargs  # the verdict needs the model's config, which comes next
        elif not self.ours:  # the second call, with the devices that "auto" stands for
            super().validate_environment(*args, **kwargs)  # type: ignore[no-untyped-call]
        elif not _is_on_cpu(devices := kwargs["device_map"]):
            name = next(name for name, device in devices.items() if str(device) != "cpu")
            raise ValueError(
                f"device_map puts {name or 'the model'} on {devices[name]}, but Tilewright's FP8 layers need "
                "all their weights in memory"
            )

    def update_attn_implementation(self, config: Any) -> Any:
        args, kwargs = self._environment
        on_cpu = _is_on_cpu(kwargs.get("device_map") or {})
        known = config.model_type in ARCHITECTURES and type(config).__module__.startswith("transformers.")
        self.ours = known and on_cpu and self.pre_quantized and not self.quantization_config.dequantize
        if self.ours:
            check_quantization(self.quantization_config)
        else:
            super().validate_environment(*args, **kwargs)  # type: ignore[no-untyped-call]
        return config

    def get_load_operations(self) -> Any:
        """With none, nothing is widened; and `save_pretrained`, which undoes them, invents no scales."""
        return {} if self.ours else super().get_load_operations()  # type: ignore[no-untyped-call]

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> None:
        if not self.ours:
            super()._process_model_before_weight_loading(model, **kwargs)
            return
        for name in _scaled_weights(model, kwargs["checkpoint_files"]):
            path, _, leaf = name.rpartition(".")
            _make_room(model.get_submodule(path), leaf)

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        if not self.ours:
            return super()._process_model_after_weight_loading(model, **kwargs)  # type: ignore[no-untyped-call]
        accelerate_in_place(model)
        return model


def _is_on_cpu(devices: str | dict[str, Any]) -> bool:
    if isinstance(devices, str):  # "auto" and its like take any accelerator that there is
        return not torch.accelerator.is_available()
    return all(str(device) == "cpu" for device in devices.values())


def _scaled_weights(model: Any, files: list[str] | None) -> set[str]:
    """The model's names for the weights that the files hold as FP8. A config's list of them may be wrong."""
    if not files or not files[0].endswith(".safetensors"):
        raise ValueError("Tilewright reads FP8 weights only from safetensors files")
    types: dict[str, str] = {}
    for file in files:
        with safe_open(file, "pt") as tensors:
            types |= {key: tensors.get_slice(key).get_dtype() for key in tensors.keys()}  # noqa: SIM118
    transforms = get_model_conversion_mapping(model)
    renamings = [t for t in transforms if isinstance(t, WeightRenaming)]
    converters = [t for t in transforms if isinstance(t, WeightConverter)]
    weights, scaled = model.state_dict(), dict[str, bool]()
    for key, dtype in types.items():
        name, _ = rename_source_key(key, renamings, converters, model.base_model_prefix, weights)
        if name not in weights or key.endswith("_scale_inv"):  # such as the MTP layer's
            continue
        narrow, scale = dtype.startswith("F8"), types.get(f"{key}_scale_inv")
        if narrow and (dtype != "F8_E4M3" or scale is None or not scale.startswith(("F", "BF"))):
            raise ValueError(f"{key} is {dtype}: FP8 weights must be F8_E4M3, with floats in {key}_scale_inv")
        if scale and not narrow:
            raise ValueError(f"{key} has scales, but is {dtype} and not F8_E4M3")
        if scaled.setdefault(name, narrow) != narrow:
            raise ValueError(f"{key} is {dtype}, unlike the other weights that make up {name}")
    return {name for name, narrow in scaled.items() if narrow}


def _make_room(module: nn.Module, name: str) -> None:
    if not isinstance(module, nn.Linear) and name not in ("gate_up_proj", "down_proj"):
        raise ValueError(f"an FP8 {name} in {type(module).__name__} is not implemented")
    *stack, rows, columns = getattr(module, name).shape
    halves = 2 if name == "gate_up_proj" else 1
    blocks = halves * math.ceil(rows / halves / FP8_BLOCK), math.ceil(columns / FP8_BLOCK)
    weight = torch.empty(*stack, rows, columns, dtype=torch.float8_e4m3fn, device="meta")
    scale = torch.empty(*stack, *blocks, dtype=torch.float32, device="meta")
    module.register_parameter(name, nn.Parameter(weight, requires_grad=False))
    module.register_parameter(f"{name}_scale_inv", nn.Parameter(scale, requires_grad=False))
