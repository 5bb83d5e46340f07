"""The kernel that this thread is tracing, and where in the user's source it has got to."""

import contextlib
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language.trees import Node

_DIRECTORY = os.path.dirname(__file__) + os.sep


class Location(NamedTuple):
    file: str
    line: int


class Traced:
    """What stands for a run-time value while a kernel is traced."""

    __slots__ = ("_value",)

    def __init__(self, value: _core.Value) -> None:
        self._value = value


class Watched(Protocol):
    """An effects.Snapshot."""

    def change(self) -> str | None: ...
    def holds(self, item: object) -> bool: ...


class Region(NamedTuple):
    """A run-time loop or branch that is being traced."""

    is_branch: bool
    snapshot: Watched


@dataclass
class Trace:
    builder: _core.Builder | None = None
    operations: int = 0
    regions: list[Region] = field(default_factory=list)
    copies: int = 1  # of the present statement, made by unrolling short loops
    escaped: Exception | None = None  # what ended a region early, and took it out of the kernel
    handlers: list[Callable[[], Any]] = field(default_factory=list)  # what each open `try` catches
    not_rewritten: dict[CodeType, str] = field(default_factory=dict)  # with the reason
    calls: dict[object, Any] = field(default_factory=dict)  # see calls.py
    sealed: list[tuple[str, Node, str]] = field(default_factory=list)
    read_items: Callable[[object], None] = lambda _: None  # guards a container that our own code reads
    record_reads: Callable[[], AbstractContextManager[list[Any]]] = lambda: contextlib.nullcontext([])

    def seal(self, path: str, node: Node, reason: str) -> None:
        """Makes it an error for the container to be different at the end of the trace."""
        self.sealed.append((path, node, reason))


_trace: ContextVar[Trace] = ContextVar("trace")


def current() -> Trace:
    """Outside a kernel, where a function that was defined in one may still be called, an empty trace."""
    return _trace.get(None) or Trace()


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_DIRECTORY) or frame.f_globals is vars(contextlib)


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while _is_ours(frame) and frame.f_back:
        frame = frame.f_back
    return frame


def printable(text: str) -> str:
    """A file's name, in particular, need not be valid Unicode."""
    return text.encode(errors="replace").decode()


def here() -> _core.Builder:
    """The builder, told of the user's line and variable names. Every operation starts with this."""
    trace = current()
    builder = trace.builder
    if builder is None:
        raise CompileError(
            "Tilewright's operations work only inside a kernel: decorate the function with tw.jit"
        )
    trace.operations += 1
    frame = user_frame()
    builder.set_location(printable(frame.f_code.co_filename), frame.f_lineno)
    for name, value in frame.f_locals.items():
        if issubclass(type(value), Traced) and name.isidentifier() and not value._value.name:
            value._value.name = name
    return builder


def give_name(x: object, name: str) -> None:
    """For a value that no variable holds."""
    if isinstance(x, Traced) and not x._value.name:
        x._value.name = name


def may_raise(error: type[Exception]) -> None:
    """Precedes an operation that can fail when the kernel runs, which is too late for a handler within it."""
    if any(issubclass(error, caught()) for caught in current().handlers):
        raise CompileError(
            f"this can raise {error.__name__} when the kernel runs, which a `try` inside the kernel cannot "
            "catch: test the condition with `if`"
        )


def why_not_rewritten(attempt: str) -> str | None:
    """If the user's present function runs as plain Python: a message that says why it cannot do something."""
    code = user_frame().f_code
    reason = current().not_rewritten.get(code)
    return reason and f"{code.co_name} cannot {attempt}, because {reason}"


@contextlib.contextmanager
def building(builder: _core.Builder) -> Iterator[None]:
    trace = Trace(builder)
    token = _trace.set(trace)
    try:
        yield
        if trace.escaped:
            raise CompileError(
                f"a `try` or `with` around a run-time loop or branch caught {trace.escaped!r}, which was "
                "raised while that was traced"
            ).with_traceback(trace.escaped.__traceback__)
        for path, node, reason in trace.sealed:
            if (step := node.change()) is not None:
                raise CompileError(
                    f"{path}{step} cannot be {'rebound' if step else 'changed'}, because {reason}"
                )
    finally:
        _trace.reset(token)
        trace.calls.clear()  # or what it holds would not count as temporary


def _last_user_line(error: CompileError) -> Location | None:
    steps = [step for step in traceback.walk_tb(error.__traceback__) if not _is_ours(step[0])]
    return Location(steps[-1][0].f_code.co_filename, steps[-1][1]) if steps else None


@contextlib.contextmanager
def showing_source(default: Location) -> Iterator[None]:
    """Adds the user's line to a CompileError, and takes our own frames out of its traceback."""
    try:
        yield
    except CompileError as error:
        file, line = _last_user_line(error) or default
        message, place = str(error), f"{printable(os.path.basename(file))}:{line}"
        if place not in message:
            message += f" ({place})"
        if source := linecache.getline(file, line).strip():
            message += f"\n    {source}"
        error.args = (message,)
        entry = error.__traceback__
        while entry and entry.tb_next:
            if _is_ours(entry.tb_next.tb_frame):
                entry.tb_next = entry.tb_next.tb_next
            else:
                entry = entry.tb_next
        raise


@contextlib.contextmanager
def label(name: str) -> Iterator[None]:
    """Name the work in a `with` block, for profiles. It never changes the meaning."""
    builder = here()
    if not isinstance(name, str):
        raise CompileError(f"a label must be a string, not {name!r}")
    outer, builder.label = builder.label, printable(name)
    try:
        yield
    finally:
        builder.label = outer
