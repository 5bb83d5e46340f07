"""Which positions a model uses when it is given none. Most count columns, and some count tokens."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import DynamicCache

Counting: TypeAlias = Literal["columns", "tokens"]

_MASK = [0, 0, 1, 1, 0, 1]


def positions_of(counting: Counting, real: Tensor) -> Tensor:
    """For [batch, columns], in which padding is false."""
    if counting == "columns":
        return torch.arange(real.shape[1]).expand(real.shape)
    return real.cumsum(dim=1) - 1


class _Enough(Exception):
    pass


class _Stopping(DynamicCache):
    seen: set[tuple[int, ...]]

    def update(self, *_: Any, **__: Any) -> Any:
        raise _Enough

    def get_conv_state(self, *args: Any, **kwargs: Any) -> Any:
        if len(self.seen) > 1:  # the tokens, and some positions
            raise _Enough
        return super().get_conv_state(*args, **kwargs)


class _Recording(TorchDispatchMode):
    """Notes the integers that floats are made from, at the tokens. They do not depend on the weights."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: set[tuple[int, ...]] = set()

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.is_floating_point():
            for x in tree_leaves(args):
                if isinstance(x, Tensor) and x.dtype in (torch.int32, torch.int64):
                    self.seen.update(tuple(compress(row, _MASK)) for row in _rows(x))
        return result


def _rows(x: Tensor) -> list[list[int]]:
    """Those with an item for each column. M-RoPE has several, for the axes of an image."""
    if x.numel() == len(_MASK):
        return [x.flatten().tolist()]
    x = x.squeeze()
    return x.tolist() if x.shape[1:] == (len(_MASK),) else []


def _integers(run: Callable[..., object], config: Any, **arguments: Tensor) -> object:
    """`run` is a forward that takes a cache first. It runs only as far as its first attention."""
    cache, recording = _Stopping(config=config), _Recording()
    cache.seen = recording.seen
    with torch.no_grad(), recording, suppress(_Enough):
        run(cache, input_ids=torch.full((1, len(_MASK)), 2), **arguments)
    return recording.seen


def find_counting(run: Callable[..., object], config: Any) -> Counting | None:
    mask = torch.tensor([_MASK])
    integers = partial(_integers, run, config, attention_mask=mask)
    choices: tuple[Counting, ...] = "columns", "tokens"
    integers()  # a first call may also fill tables
    default = integers()
    same = [each for each in choices if integers(position_ids=positions_of(each, mask).clamp(0)) == default]
    return same[0] if len(same) == 1 else None


def counts_padding(run: Callable[..., object], config: Any) -> bool:
    """Whether a mask leaves the positions as they are."""
    _integers(run, config)  # a first call may also fill tables
    return _integers(run, config, attention_mask=torch.tensor([_MASK])) == _integers(run, config)
