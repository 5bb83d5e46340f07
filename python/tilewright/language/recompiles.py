"""The warning for a kernel that keeps being compiled again."""

import contextlib
import warnings
import weakref
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilewright.language.constants import goes_by_value, parts
from tilewright.language.tracing import user_frame

_PATIENCE = 8


class Cause(NamedTuple):
    """Something that specialises a kernel, and what to do if it keeps changing."""

    subject: str
    advice: str = ""


class Recompiles:
    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._history: list[Mapping[Cause, object]] = []
        self._references: dict[int, object] = {}

    def _identity(self, item: object) -> object:
        """What tells it from others, without keeping it alive."""
        with contextlib.suppress(TypeError):
            if goes_by_value(item):
                return type(item), hash(item)
            if callable(item):
                item = weakref.ref(item)  # whose address, unlike the function's, is not used again
                self._references[id(item)] = item
        return id(item)

    def record(self, values: Iterable[tuple[Cause, object]]) -> None:
        if len(self._history) > _PATIENCE:
            return
        facts = {cause: hash(tuple(map(self._identity, parts([value])))) for cause, value in values}
        if facts in self._history:  # threads that call a cold kernel at once may each trace it
            return
        self._history.append(facts)
        if len(self._history) > _PATIENCE:
            cause = max(facts, key=lambda cause: len({past.get(cause) for past in self._history}))
            frame = user_frame()
            warnings.warn_explicit(
                f"kernel '{self._kernel}' has been specialised {len(self._history)} times, because "
                f"{cause.subject} keeps changing{cause.advice and ': '}{cause.advice}",
                RuntimeWarning,
                frame.f_code.co_filename,
                frame.f_lineno,
            )
