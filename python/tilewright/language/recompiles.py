"""The warning for a kernel that keeps being compiled again."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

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

    def record(self, facts: Mapping[Cause, object]) -> None:
        # Threads that call a cold kernel at once may each trace it.
        if len(self._history) > _PATIENCE or facts in self._history:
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
