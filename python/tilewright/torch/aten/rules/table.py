"""Where the rules are kept.

A rule takes the Context and then every argument of its operator's schema, in order: a Value for a tensor, and
a Size for an integer. It gives a Value, or else a node of the type that its result is computed in; or a
sequence of those. It raises Unsupported for arguments that it does not cover.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import torch

Rule: TypeAlias = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

RULES: dict[Any, Rule] = {}
# Views and constants. Each kernel that reads one makes it for itself.
FREE: set[Any] = set()


def rule(names: str, *, free: bool = False) -> Callable[[_R], _R]:
    """For ATen's operators such as "add.Tensor relu", where a name alone stands for its default overload."""

    def register(function: _R) -> _R:
        for name in names.split():
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
            if operator is not None:  # PyTorch's releases differ
                RULES[operator] = function
                if free:
                    FREE.add(operator)
        return function

    return register
