"""`tw.profile`. It comes with the package, so it imports the rest of the tool only when it is used."""

import contextlib
from collections.abc import Iterator
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilewright.tools.profile import Profile


@contextlib.contextmanager
def profile(path: str | PathLike[str] | None = None) -> Iterator["Profile"]:
    """Record every task of the compiled calls that any thread makes during a `with` block.

    After the block, the profile prints as a summary. A call that would take it past a million tasks is left
    out.

    Args:
        path: where to write a trace in Chrome's format, for Perfetto, even if the block raises. A file that
            is there must be an earlier trace.
    """
    from tilewright.tools import chrome_trace, output, recording
    from tilewright.tools.profile import Profile

    target = None if path is None else output.writable(path, chrome_trace.KIND)
    result = None
    try:
        with recording.record() as recorded:
            result = Profile(recorded)
            yield result
    finally:
        if result and target:
            result.write_trace(target)
