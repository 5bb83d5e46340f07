"""Runs a trace under watch, and makes its guards."""

import functools
import gc
import traceback
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType
from typing import Any

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language.libraries import in_library
from tilewright.language.reads.calls import CallReader
from tilewright.language.reads.instructions import Step, steps
from tilewright.language.reads.kinds import PLAIN
from tilewright.language.reads.modules import watching
from tilewright.language.reads.places import NEVER, Guard, Places
from tilewright.language.reads.unguarded import Source, Unguarded
from tilewright.language.tracing import current, showing_source


def _steps_of(frame: FrameType) -> list[Step | None] | bool | None:
    module = frame.f_globals.get("__name__")
    how = watching(module)
    if how == "debugger":  # it is about to take over, and expects no event for each instruction
        for caller, _ in traceback.walk_stack(frame):
            caller.f_trace_opcodes = False
    if how == "everything":
        return steps(id(frame.f_code), frame.f_code, in_library(module))
    return None if how in ("operands", "callees") else True


class Watch:
    def __init__(self) -> None:
        self._places, self._unguarded = Places(), Unguarded()
        self._is_complete = True
        self._private: list[object] = []

    def ignore(self, container: object) -> None:
        """For one that was made for this trace, so that no later call can find it changed."""
        self._private += container, getattr(container, "__dict__", container)

    def run(self, function: object, arguments: Iterable[object], call: Callable[[], Any]) -> Any:
        """`call` calls `function` with these arguments."""
        is_ours = (
            type(function) is FunctionType and watching(function.__globals__.get("__name__")) == "operands"
        )
        if is_ours and PLAIN.issuperset(map(type, arguments)):
            return call()
        reader = CallReader(self._places, self._unguarded)
        reader.function(function)
        current().read_items = functools.partial(_core.unwatched, reader.container)
        current().record_reads = self._places.recording
        returned, self._is_complete = _core.watch(call, _steps_of, reader)
        reader.contents(returned, attributes=True)
        reader.unguarded.use()
        return returned

    def guards(self) -> list[Guard]:
        """Raises CompileError if the kernel depends on what no guard can check."""
        self._places.forget(set(map(id, self._private)))
        self._private.clear()
        source = self._forget_temporaries()
        if source and source.holder is not None:
            gc.collect()  # it may be the trace's own, and held by garbage
            source = self._forget_temporaries()
        if source:
            with showing_source(source.location):
                raise CompileError(
                    f"the kernel depends on {source.what}, so every later call would reuse what this one "
                    "got: get the value outside the kernel, and pass it as an argument"
                )
        return self._places.guards() if self._is_complete else [NEVER]

    def _forget_temporaries(self) -> Source | None:
        """Nobody can change what only we still hold. Gives a source that the kernel used, if any is left."""
        places, unguarded = self._places, self._unguarded
        while True:
            gone = _core.held_only_by([*places.owners(), *unguarded.owners()])
            # Freeing some objects may show that others, which they held out of sight, are temporary too.
            if not places.forget(gone) | unguarded.forget(gone):
                return min(unguarded.used, key=lambda source: source.location, default=None)
