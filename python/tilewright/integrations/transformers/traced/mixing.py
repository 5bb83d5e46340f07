"""The `step` that a replacement gets. Through it, traced code calls the language and keeps a past."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, overload

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from tilewright.integrations.transformers.traced.kept import Kept, Recurrent
from tilewright.models.sequences import PAGE
from tilewright.models.traced import calls
from tilewright.ops import Recurrence, pooled
from tilewright.torch.aten.tensors import need


class Mixing:
    """The code is traced on [batch, 1, ...]. When it runs, those rows are any tokens of any requests."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        self._tokens = inputs["page"]
        self._batch = PAGE, *(inputs[name] for name in ("cu_seqlens", "seqlens", "block_table", "slots"))
        self.kept: list[Kept] = []

    @overload
    def call(self, function: Callable[..., Any], /, *args: Any, like: Tensor, **kwargs: Any) -> Tensor: ...
    @overload
    def call(
        self, function: Callable[..., Any], /, *args: Any, like: list[Tensor], **kwargs: Any
    ) -> list[Tensor]: ...
    def call(self, function: Callable[..., Any], /, *args: Any, like: Any, **kwargs: Any) -> Any:
        """Calls a kernel, or a function of the language, that treats each row alone.

        `like` has the shape and type of its result, or is a list for several results.
        """
        results = calls.call(
            function, args, kwargs, [like] if isinstance(like, Tensor) else like, self._tokens
        )
        return results[0] if isinstance(like, Tensor) else results

    def recur(
        self,
        rule: Callable[..., Recurrence],
        *args: Any,
        like: Tensor,
        layer: int,
        state: Sequence[int],
        transposed: bool = False,
        part: int = 0,
    ) -> Tensor:
        """Runs the recurrence `rule(*args)` along each request's tokens, on a state of this shape.

        It is the recurrent state number `part` of that layer of transformers' cache, which may have its last
        two axes `transposed`.
        """
        wide = torch.promote_types(like.dtype, torch.float32)
        return self.mix(
            pooled.recur, Recurrent(layer, tuple(state), wide, part, transposed), rule, *args, like=like
        )

    def mix(self, function: Callable[..., Any], /, *args: Any, like: Tensor) -> Tensor:
        """Calls one of `ops.pooled` on the batch. Each `Kept` among the arguments becomes its pool."""
        return self.call(function, self._batch, *tree_map(self._pool, args), like=like)

    @cached_property
    def places(self) -> Tensor:
        """[batch, 1]: how many tokens each one's request has before it."""
        return self.mix(pooled.places, self._tokens, like=self._tokens)[:, None]

    def _pool(self, argument: object) -> object:
        if not isinstance(argument, Kept):
            return argument
        need(
            all(argument.names != each.names for each in self.kept), "it writes to a layer of its cache twice"
        )
        self.kept.append(argument)
        [name], [empty] = argument.names, argument.empty_caches(PAGE, torch.float32)
        return calls.Pool(name, tuple(empty.shape[1:]), argument.recurrent)
