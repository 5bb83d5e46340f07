"""How a command fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import tilewright as tw


class CommandError(Exception):
    """A command cannot go on, for a reason that its message gives in full."""


@contextmanager
def reported() -> Iterator[None]:
    """Ends the process with a message in place of a traceback, for the failures that explain themselves."""
    try:
        yield
    except (CommandError, tw.CompileError, tw.InternalError, ValueError, MemoryError, OSError) as error:
        sys.exit(f"error: {error}")
