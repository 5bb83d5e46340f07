"""Our layers in transformers' models. Importing this does not import transformers."""

import os
from typing import Any, Literal, TypeVar, overload

import torch
from torch import nn
from torch.distributed import ProcessGroup

from tilewright.integrations.transformers._extend import extend_transformers, has_transformers
from tilewright.integrations.transformers.replacing import replaces

__all__ = ["accelerate", "load_gguf", "load_gguf_tokenizer", "parallelize", "replaces"]

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, quantize: Literal["int8", "int4"] | None = None) -> Model:
    """Makes a transformers model run on Tilewright's kernels, with the same weights, and returns that model.

    It is for the CPU, and for inference. DeepSeek-V3.2, GLM's DSA model, Kimi-Linear and Ling-3.0 get layers
    of ours. Any other model is traced from its own code, and `coverage` tells what stays with PyTorch. Hooks,
    adapters and other changes to the model, before or afterwards, take effect or are a ValueError.

    `quantize` replaces the weights of its linear layers and experts, apart from the head's and the routers',
    by packed ones. `save_pretrained` then writes compressed-tensors' format.
    """
    _need_transformers("accelerate")
    from tilewright.integrations.transformers._accelerate import accelerate_in_place

    accelerate_in_place(model, quantize)
    return model


@overload
def parallelize(model: Model, group: ProcessGroup | None = None) -> Model: ...
@overload
def parallelize(model: str | os.PathLike[str], group: ProcessGroup | None = None, **options: Any) -> Any: ...
def parallelize(model: Any, group: ProcessGroup | None = None, **options: Any) -> Any:
    """Shares an accelerated model's work among the ranks of torch.distributed, and returns that model.

    Every rank must then make the same calls, and gets the same results. Each keeps only its own experts.
    Given a checkpoint's directory or name for `model`, each also reads only those. The checkpoint is loaded
    by `from_pretrained`, with the `options`, and accelerated.
    """
    _need_transformers("parallelize")
    from tilewright.integrations.transformers._spread import spread
    from tilewright.integrations.transformers.loading import load_share
    from tilewright.models.group import Group

    ranks = Group(group)
    if isinstance(model, str | os.PathLike):
        model = load_share(os.fspath(model), ranks, **options)
    elif options:
        raise TypeError(f"{min(options)} is for loading a checkpoint, but the model is loaded already")
    spread(model, ranks)
    return model


def load_gguf(
    name: str | os.PathLike[str], gguf_file: str | None = None, *, dtype: torch.dtype | None = None
) -> Any:
    """The causal language model in a GGUF file, accelerated. Its quantised weights stay packed.

    Args:
        name: the file's path; or, with `gguf_file`, a directory or a name on the Hub.
        gguf_file: the file's name in that.
        dtype: of the activations, the cache and the other weights. The default is bfloat16, or the file's own
            type if it has only floats.
    """
    _need_gguf("load_gguf")
    from tilewright.integrations.transformers.gguf.loading import load_model, open_file

    return load_model(open_file(name, gguf_file), dtype)


def load_gguf_tokenizer(name: str | os.PathLike[str], gguf_file: str | None = None) -> Any:
    """The tokenizer in a GGUF file, with its chat template. The arguments are those of `load_gguf`."""
    _need_gguf("load_gguf_tokenizer")
    from tilewright.integrations.transformers.gguf.loading import open_file
    from tilewright.integrations.transformers.gguf.vocabulary import tokenizer_of

    return tokenizer_of(open_file(name, gguf_file))


def _need_gguf(user: str) -> None:
    _need_transformers(user)
    from tilewright.integrations.transformers.releases import check_gguf

    check_gguf()


def _need_transformers(user: str) -> None:
    if not has_transformers():
        raise ImportError(f"{user} needs transformers 5.19 or later: pip install -U 'tilewright[torch]'")


extend_transformers()
