"""Which modules' code is watched."""

import functools
from typing import Literal, TypeAlias

# They print, log or import, or look at code. What they read does not go into a kernel.
_QUIET = (
    *("logging", "warnings", "_py_warnings", "traceback", "linecache", "pprint", "tempfile", "threading"),
    *("importlib", "_frozen_importlib", "_frozen_importlib_external", "inspect", "typing", "abc", "re"),
    *("tqdm", "rich", "loguru", "structlog", "IPython", "ipykernel", "_pytest", "numpy._core._dtype"),
    *("tilewright.language.effects", "tilewright.language.rewriting"),
)
_DEBUGGERS = ("pdb", "bdb")


Watching: TypeAlias = Literal[
    "everything",
    "operands",  # our operations, which read their arguments and nothing else
    "callees",  # only what its code calls
    "nothing",
    "debugger",
]


@functools.lru_cache(maxsize=1024)
def watching(module: str | None) -> Watching:
    def within(*packages: str) -> bool:
        return any(f"{module}.".startswith(f"{package}.") for package in packages)

    if within(*_DEBUGGERS):
        return "debugger"
    if within(*_QUIET):
        return "nothing"
    if within("contextlib", "tilewright.language.control.frames") or f"{module}".startswith("namedtuple_"):
        return "callees"
    is_ours = within(
        "tilewright.language", "tilewright.ops", "tilewright.torch.aten", "tilewright.models.program"
    )
    return "operands" if is_ours else "everything"
