"""Applies a score or mask function, which is written for scalars, at every position."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.overrides import TorchFunctionMode

_functorch: Any = torch._C._functorch

_ARITHMETIC = re.compile(r"(__r?)?(add|sub(tract)?|mul(tiply)?|(true|floor)?_?div(ide)?)(__)?")
_EXAMPLES: dict[type, float] = {torch.SymInt: 1, torch.SymFloat: 1.0}


class NotBatchedError(Exception):
    """The function has an operator that `vmap` could only call once for each position."""


class _ConvertedNumbers(TorchFunctionMode):
    """`vmap` converts a number to the type of an operation's result, but fails on a dynamic one."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        def converted(x: Any, other: Any) -> Any:
            if type(x) not in _EXAMPLES or not isinstance(other, Tensor):
                return x
            dtype = torch.result_type(other, _EXAMPLES[type(x)])
            return x if dtype == torch.int64 else torch.scalar_tensor(x, dtype=dtype)

        if len(args) == 2 and _ARITHMETIC.fullmatch(func.__name__):
            args = converted(args[0], args[1]), converted(args[1], args[0])
        return func(*args, **kwargs or {})


@contextmanager
def _without_loops() -> Iterator[None]:
    """Tracing would unroll them."""
    was_enabled = _functorch._is_vmap_fallback_enabled()
    _functorch._set_vmap_fallback_enabled(False)
    try:
        yield
    except RuntimeError as error:
        if "vmap fallback" in str(error):
            raise NotBatchedError from error
        raise
    finally:
        _functorch._set_vmap_fallback_enabled(was_enabled)


def everywhere(
    function: Callable[..., Tensor], shape: Sequence[Any], captured: Sequence[Any], *scores: Tensor
) -> Tensor:
    """`function(*scores, b, h, q_idx, kv_idx, *captured)` at each point of [batch, *heads, query, key]."""
    batch, *heads, queries, keys = shape
    b, h, i, j = (torch.arange(size, device="cpu") for size in (batch, math.prod(heads), queries, keys))
    for position in reversed([0, *[1] * len(heads), 2, 3]):
        axes = *[0] * len(scores), *(0 if each == position else None for each in range(4))
        function = torch.vmap(function, (*axes, *[None] * len(captured)))
    with TransformGetItemToIndex(), _ConvertedNumbers(), _without_loops():
        return function(*scores, b, h.view(heads), i, j, *captured)
