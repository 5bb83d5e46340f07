"""Recording the tasks of compiled calls. A process makes one recording at a time."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright import _core

MOST_TASKS = 1_000_000

_recording = False


@dataclass
class Recording:
    calls: list[_core.TracedCall] | None = None  # until it has ended
    calls_left_out: int = 0


def is_recording() -> bool:
    return _recording


@contextlib.contextmanager
def record() -> Iterator[Recording]:
    """The calls that any thread makes during the block, even if it raises."""
    global _recording
    recording = Recording()
    _core.start_tracing(MOST_TASKS)
    _recording = True
    try:
        yield recording
    finally:
        _recording = False
        recording.calls, recording.calls_left_out = _core.stop_tracing()
