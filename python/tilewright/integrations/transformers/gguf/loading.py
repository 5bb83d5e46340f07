"""From a GGUF file to an accelerated model."""

import os
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers.initialization import no_init_weights
from transformers.utils.hub import cached_file

from tilewright.integrations.transformers._accelerate import accelerate_in_place
from tilewright.integrations.transformers.gguf.config import config_of
from tilewright.integrations.transformers.gguf.file import FLOATS, File
from tilewright.integrations.transformers.gguf.vocabulary import end_tokens
from tilewright.integrations.transformers.gguf.weights import read_weights
from tilewright.models.settings import interpreting


def open_file(name: str | os.PathLike[str], gguf_file: str | None = None) -> File:
    """A file's path; or a directory or a name on the Hub, and a file in that."""
    if gguf_file is None:
        return File(os.fspath(name))
    return File(gguf_file, lambda part: str(cached_file(name, part)))


def load_model(file: File, dtype: torch.dtype | None = None) -> Any:
    model = read_model(file, dtype)
    accelerate_in_place(model)
    return model


def read_model(file: File, dtype: torch.dtype | None = None) -> Any:
    """transformers' own modules, with packed weights."""
    if dtype not in (None, *FLOATS.values()):
        raise ValueError(f"dtype must be torch.bfloat16, torch.float16 or torch.float32, not {dtype!r}")
    models: Any = transformers.AutoModelForCausalLM
    hook: Any = _without_storage  # PyTorch's annotation forgets that a hook may return a parameter
    with interpreting(f"the metadata of {file.name}"):
        config = config_of(file)
        with no_init_weights(), register_module_parameter_registration_hook(hook):
            model = models.from_config(config, dtype=dtype or _natural_dtype(file))
        model.generation_config.eos_token_id = end_tokens(file) or None
    read_weights(model, file)
    return model.eval()


def _without_storage(module: nn.Module, name: str, weight: nn.Parameter) -> nn.Parameter:
    """Unlike the meta device, this leaves the buffers that a model computes, such as rotary frequencies."""
    return weight if weight.is_meta else nn.Parameter(weight.to("meta"), requires_grad=False)


def _natural_dtype(file: File) -> torch.dtype:
    types = {stored.type for stored in file.tensors.values()} - {"F32"}
    return torch.float16 if types == {"F16"} else torch.bfloat16 if types else torch.float32
