"""Whether a plugin should stay out of an engine's way."""

import contextlib
import functools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from importlib import metadata

# The plugins lean on internals, which change from one release to the next, and not always with an error.
SUPPORTED = {"vLLM": ("0.35", "0.36"), "SGLang": ("1.0",)}
_TRY = "TILEWRIGHT_UNTESTED_ENGINE"


def is_supported(engine: str, *, needed: bool = False) -> bool:
    """If not, it says so. That ends `serve` if the plugin is `needed`, for want of any other platform."""
    found, known = metadata.version(engine.lower()), SUPPORTED[engine]
    if found.startswith(tuple(f"{release}." for release in known)):
        return True
    if os.environ.get(_TRY) == "1":
        _say_once(f"Tilewright's plugin for CPUs has not been tested with {engine} {found}")
        return True
    wanted = " or ".join(f"{release}.x" for release in known)
    message = (
        f"Tilewright's plugin for CPUs is off: it needs {engine} {wanted}, but {found} is installed "
        f"(set {_TRY}=1 to try it anyway)"
    )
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
