"""`tw.profile`. It comes with the package, so it imports the rest of the tool only when it is used."""

import contextlib
from collections.abc import Iterator
from os import PathLike
from typing import TYPE_CHECKING

from tilewright import _core

if TYPE_CHECKING:
    from tilewright.tools.profile import Profile

MOST_TASKS = 1_000_000

_recording = False


def is_recording() -> bool:
    return _recording


@contextlib.contextmanager
def profile(path: str | PathLike[str] | None = None) -> Iterator["Profile"]:
    """Record every task of the compiled calls that any thread makes during a `with` block.

    After the block, the profile prints as a summary. A call that would take it past a million tasks is left
    out.

    Args:
        path: where to write a trace in Chrome's format, for Perfetto, even if the block raises. A file that
            is there must be an earlier trace.
    """
    from tilewright.tools import chrome_trace, output
    from tilewright.tools.profile import Profile

    global _recording
    target = None if path is None else output.writable(path, chrome_trace.KIND)
    result = Profile()
    _core.start_tracing(MOST_TASKS)
    _recording = True
    try:
        yield result
    finally:
        _recording = False
        result._recorded = _core.stop_tracing()
        if target:
            result.write_trace(target)
