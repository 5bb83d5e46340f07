"""Loads quantised checkpoints on the CPU, where transformers would widen them or need other packages.

Its registries do not suffice: a method's config class may need the method's package too, and a quantiser has
no say in how the files are read.
"""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.quantizers.base import HfQuantizer
from transformers.utils.hub import cached_file
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilewright.integrations.transformers.quantized.reading import Checkpoint
from tilewright.models.packed import PackedTensor
from tilewright.models.quantized.rounding import check_kind
from tilewright.models.quantized.schemes import METHODS, method_of, scheme_of, settings_of
from tilewright.models.settings import interpreting

_kind: ContextVar[str | None] = ContextVar("quantize", default=None)


def install(modeling: ModuleType) -> None:
    stock_choose, stock_load = modeling.get_hf_quantizer, modeling.PreTrainedModel._load_pretrained_model

    @functools.wraps(stock_choose)
    def choose(config: Any, request: Any, device_map: Any, *args: Any, **options: Any) -> Any:
        settings = settings_of(config)
        is_ours = method_of(settings) in METHODS and not options.get("gguf_file")
        if not is_ours or not _is_on_cpu(device_map or {}) or _widens(request):
            return stock_choose(config, request, device_map, *args, **options)
        quantizer = Quantizer(settings)
        config.quantization_config = quantizer.quantization_config
        return quantizer, config, device_map

    @functools.wraps(stock_load)
    def load(model: Any, state_dict: Any, files: Any, load_config: Any, *args: Any, **options: Any) -> Any:
        quantizer, kind = load_config.hf_quantizer, _kind.get()
        is_readable = state_dict is None and bool(files) and files[0].endswith(".safetensors")
        if getattr(model, "_hf_peft_config_loaded", False):  # an adapter's files come after the model's
            return stock_load(model, state_dict, files, load_config, *args, **options)
        if quantizer is None and is_readable and (settings := _settings_apart(files, load_config)):
            quantizer = model.hf_quantizer = Quantizer(settings)
            model.config.quantization_config = quantizer.quantization_config
            quantizer.preprocess_model(model)
        if isinstance(quantizer, Quantizer):
            if not is_readable:
                raise ValueError("Tilewright reads quantised weights only from safetensors files")
            _check_devices(load_config.device_map or {})
            checkpoint = Checkpoint(model, files, load_config.weight_mapping, quantizer.scheme)
            quantizer.unused = checkpoint.take_unused()
        elif kind and is_readable and quantizer is None:
            checkpoint = Checkpoint(model, files, load_config.weight_mapping, kind)
        else:
            return stock_load(model, state_dict, files, load_config, *args, **options)
        report, offloaded = stock_load(model, checkpoint.plain(), files, load_config, *args, **options)
        report.missing_keys -= checkpoint.fill()
        if isinstance(quantizer, Quantizer):
            quantizer.packed = {name for name, x in model.named_parameters() if isinstance(x, PackedTensor)}
        return report, offloaded

    vars(modeling)["get_hf_quantizer"] = choose
    modeling.PreTrainedModel._load_pretrained_model = staticmethod(load)


@contextmanager
def quantizing(kind: str | None) -> Iterator[None]:
    """Meanwhile `from_pretrained` quantises each matrix that it can as it reads it."""
    if kind is not None:
        check_kind(kind)
    token = _kind.set(kind)
    try:
        yield
    finally:
        _kind.reset(token)


def check_loaded(model: Any, *, by_us: bool) -> None:
    """transformers loads the bare codes of a method that it does not know, with only a warning.

    `by_us` says whether our layers take the weights, so that another quantiser's would not do.
    """
    settings = settings_of(model.config)
    if not settings or isinstance(getattr(model, "hf_quantizer", None), Quantizer):
        return
    # With no quantizer, it may have been made from its config alone.
    is_usable = not by_us if hasattr(model, "hf_quantizer") else method_of(settings) in AUTO_QUANTIZER_MAPPING
    if not is_usable:
        scheme_of(settings)
        raise ValueError(
            f"the model's {method_of(settings)} weights were loaded without Tilewright: import "
            "tilewright.torch before from_pretrained"
        )


class Settings(QuantizationConfigMixin):
    """A checkpoint's `quantization_config`, which is saved as it came."""

    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings, quant_method=method_of(settings))


class Quantizer(HfQuantizer):
    """The modules stay as they are, and get packed tensors for parameters."""

    finishers: ClassVar[dict[type, Callable[[Any], None]]] = {}  # what else a load does, by the model's class

    def __init__(self, settings: dict[str, Any]) -> None:
        self.scheme = scheme_of(settings)
        self.unused: dict[str, Tensor] = {}  # tensors of the checkpoint that only saving needs
        self.packed: set[str] = set()  # the parameters that the checkpoint has quantised
        super().__init__(Settings(**settings))

    def preprocess_model(self, model: Any, dtype: Any = None, **kwargs: Any) -> None:
        model.is_quantized, model.quantization_method = True, self.quantization_config.quant_method

    def update_weight_conversions(self, weight_conversions: Any, model: Any = None) -> Any:
        return weight_conversions

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        for kind, finish in self.finishers.items():
            if isinstance(model, kind):
                finish(model)
        return model

    def is_serializable(self, *_: object, **__: object) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return False


def _settings_apart(files: list[str], load_config: Any) -> dict[str, Any]:
    """ModelOpt may keep them in a file of its own. Only a checkpoint with scales is asked for it."""
    opened: Iterator[Any] = (safe_open(file, "pt") for file in files)
    names = (name for file in opened for name in file.keys())  # noqa: SIM118
    if not _is_on_cpu(load_config.device_map or {}) or not any(x.endswith(".weight_scale") for x in names):
        return {}
    path = cached_file(
        load_config.pretrained_model_name_or_path,
        "hf_quant_config.json",
        _raise_exceptions_for_missing_entries=False,
        **load_config.download_kwargs,
    )
    with interpreting("hf_quant_config.json"):
        return {"quant_method": "modelopt", **json.loads(Path(path).read_bytes())} if path else {}


def _widens(request: Any) -> bool:
    return bool(getattr(request, "dequantize", False)) or getattr(request, "run_compressed", True) is False


def _is_on_cpu(devices: str | dict[str, Any]) -> bool:
    if isinstance(devices, str):  # "auto" and its like take any accelerator that there is
        return not torch.accelerator.is_available()
    return all(str(device) == "cpu" for device in devices.values())


def _check_devices(devices: dict[str, Any]) -> None:
    for name, device in devices.items():
        if str(device) != "cpu":
            raise ValueError(
                f"device_map puts {name or 'the model'} on {device}, but Tilewright's quantised layers need "
                "all their weights in memory"
            )
