"""Whether a plugin should stay out of an engine's way."""

import contextlib
import functools
import multiprocessing
import sys
from collections.abc import Callable, Iterable
from importlib import metadata

# The plugins lean on internals, which change from one release to the next.
SUPPORTED = {"vLLM": "0.35", "SGLang": "1.0"}


def is_supported(engine: str, *, needed: bool = False) -> bool:
    """If not, it says so. That ends `serve` if the plugin is `needed`, for want of any other platform."""
    found, wanted = metadata.version(engine.lower()), SUPPORTED[engine]
    if found.startswith(f"{wanted}."):
        return True
    message = f"Tilewright's plugin for CPUs is off: it needs {engine} {wanted}.x, but {found} is installed"
    if needed and sys.argv[1:2] == ["serve"]:
        sys.exit(message)
    _say_once(message)
    return False


@functools.cache
def _say_once(message: str) -> None:
    if multiprocessing.current_process().name == "MainProcess":
        print(message, file=sys.stderr)


def any_answers(probes: Iterable[Callable[[], object]]) -> bool:
    """Whether some platform finds its device. The engine runs the probes too, and reports any that fail."""
    for probe in probes:
        with contextlib.suppress(Exception):
            if probe():
                return True
    return False
