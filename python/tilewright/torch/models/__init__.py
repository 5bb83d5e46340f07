"""Our layers in transformers' models. Importing this extends its loaders, if it is installed."""

import importlib.util
from typing import Any, TypeVar

from torch import nn
from torch.distributed import ProcessGroup

__all__ = ["accelerate", "parallelize"]

Model = TypeVar("Model", bound=nn.Module)

_NEEDED = (5, 27)


def accelerate(model: Model) -> Model:
    """Puts Tilewright's layers in a transformers model, on the same weights, and returns that model.

    It takes DeepSeek-V3.2, GLM's DSA model, Kimi-Linear and Ling-3.0, on the CPU and for inference only. Any
    other architecture, or a setting that is not implemented, is a ValueError, and the model is unchanged.
    """
    if not _has_transformers():
        raise ImportError("accelerate needs transformers 5.27 or later: pip install -U 'tilewright[torch]'")
    from tilewright.torch.models._accelerate import replace_layers

    replace_layers(model)
    return model


def parallelize(model: Model, group: ProcessGroup | None = None) -> Model:
    """Shares an accelerated model's work among the ranks of torch.distributed, and returns that model.

    Every rank must then make the same calls, and gets the same results. Each keeps only its own experts.
    """
    from tilewright.torch.models._group import Group
    from tilewright.torch.models._parallel import spread

    spread(model, Group(group))
    return model


def _register() -> None:
    """Lets transformers, if it is installed, load Ling-3.0 as published, and keep FP8 weights on the CPU."""
    if not _has_transformers():
        return
    from transformers import BailingHybridConfig
    from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

    from tilewright.torch.models import _fp8, _ling

    config: Any = BailingHybridConfig
    config.from_dict = classmethod(_ling.from_dict)
    AUTO_QUANTIZER_MAPPING["fp8"] = _fp8.Quantizer


def _has_transformers() -> bool:
    if importlib.util.find_spec("transformers") is None:
        return False
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2])) >= _NEEDED


_register()
