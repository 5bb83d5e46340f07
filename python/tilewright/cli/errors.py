"""How a command fails."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import tilewright as tw
from tilewright.bench.errors import BenchError


class CommandError(Exception):
    """A command cannot go on, for a reason that its message gives in full."""


_EXPLAINED = (
    CommandError,
    BenchError,
    tw.CompileError,
    tw.InternalError,
    ValueError,
    IndexError,
    MemoryError,
    OSError,
)


@contextmanager
def reported() -> Iterator[None]:
    """Ends the process with a message in place of a traceback, for the failures that explain themselves."""
    try:
        yield
    except _EXPLAINED as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
