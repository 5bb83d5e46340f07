"""Our layers in transformers' models. Importing this does not import transformers."""

import os
from typing import Any, TypeVar, overload

from torch import nn
from torch.distributed import ProcessGroup

from tilewright.integrations.transformers._extend import extend_transformers, has_transformers

__all__ = ["accelerate", "parallelize"]

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Makes a transformers model run on Tilewright's kernels, with the same weights, and returns that model.

    It is for the CPU, and for inference. DeepSeek-V3.2, GLM's DSA model, Kimi-Linear and Ling-3.0 get layers
    of ours. Any other model is traced from its own code, and `coverage` tells what stays with PyTorch. Hooks,
    adapters and other changes to the model, before or afterwards, take effect or are a ValueError.
    """
    _need_transformers("accelerate")
    from tilewright.integrations.transformers._accelerate import accelerate_in_place

    accelerate_in_place(model)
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


def _need_transformers(user: str) -> None:
    if not has_transformers():
        raise ImportError(f"{user} needs transformers 5.19 or later: pip install -U 'tilewright[torch]'")


extend_transformers()
