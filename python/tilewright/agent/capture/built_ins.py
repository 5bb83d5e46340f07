"""Built-in functions that would spoil a symbol are replaced, in the modules that the trace enters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

from tilewright.agent.capture.errors import Again


def plain(value: object) -> object:
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymFloat) else value


def _isinstance(value: object, kinds: Any) -> bool:
    return isinstance(plain(value), kinds)


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.dim() else len(value)


class BuiltIns:
    def __init__(self, scope: dict[str, Any]) -> None:
        self._scopes = {id(scope): scope}

    def enter(self, frame: FrameType) -> None:
        """A function that is running may have looked them up already, so the capture starts again."""
        if id(frame.f_globals) not in self._scopes and {"range", "len", "isinstance"} & {
            *frame.f_code.co_names
        }:
            self._scopes[id(frame.f_globals)] = frame.f_globals
            raise Again

    @contextmanager
    def replaced(self, range: Callable[..., object]) -> Iterator[None]:
        replacements = {"range": range, "len": _len, "isinstance": _isinstance}
        added = [
            (scope, name) for scope in self._scopes.values() for name in replacements.keys() - scope.keys()
        ]
        for scope, name in added:
            scope[name] = replacements[name]
        try:
            yield
        finally:
            for scope, name in added:
                del scope[name]
