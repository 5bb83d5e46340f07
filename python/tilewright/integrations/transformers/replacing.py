"""The parts of modelling code that a trace replaces with calls of the language."""

import inspect
import pkgutil
import uuid
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from torch import nn

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Replacement(NamedTuple):
    target: str | FunctionType | type[nn.Module]
    function: Callable[..., Any]


# Later ones win. Ours are a part of the package, and so of every trace's key. For another's, a random word is
# added to the key, since nothing says what its code reads.
BUILT_IN: list[Replacement] = []
OTHERS: dict[str, Replacement] = {}


def replaces(*targets: str | Callable[..., Any]) -> Callable[[_Function], _Function]:
    """When `accelerate` traces a model, the decorated function runs in place of each of the targets.

    A target is a function of the modelling code, a module's class for its forward, or the dotted path of
    either. The replacement gets a `step`, through which it calls the language, and then the target's
    arguments. The model itself is not changed.
    """
    checked = list(map(_checked, targets))
    if not checked:
        raise TypeError("replaces needs a function or a module's class to replace")

    def register(function: _Function) -> _Function:
        if function.__module__.startswith(f"{__package__}."):  # whose targets some releases lack
            BUILT_IN.extend(Replacement(target, function) for target in checked)
            return function
        for target in checked:
            _check_exists(target)
        OTHERS.update({uuid.uuid4().hex: Replacement(target, function) for target in checked})
        return function

    return register


def bare(value: object) -> object:
    """Where the package `kernels` is installed, transformers has it wrap functions in modules."""
    if isinstance(value, nn.Module) and type(value).forward.__module__.startswith("kernels."):
        return inspect.getclosurevars(type(value).forward).nonlocals.get("func", value)
    return value


def _checked(target: object) -> str | FunctionType | type[nn.Module]:
    target = bare(target)
    if isinstance(target, FunctionType) or (isinstance(target, str) and "." in target):
        return target
    if isinstance(target, type) and issubclass(target, nn.Module):
        return target
    raise TypeError(f"replaces takes a function, a module's class or a dotted path, not {target!r}")


def _check_exists(target: object) -> None:
    try:
        if isinstance(target, str):
            pkgutil.resolve_name(target)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"replaces cannot find {target}: {error}") from error
