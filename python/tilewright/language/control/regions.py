"""What holds within any run-time loop or branch."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from tilewright import _core
from tilewright._core import CompileError, InternalError
from tilewright.language.effects import Snapshot
from tilewright.language.pytorch_spellings import reworded
from tilewright.language.tracing import Region, current


def refuse_effect(what: str) -> NoReturn:
    raise CompileError(
        f"a run-time loop or branch cannot change {what} from outside it, because its Python code does not "
        "run with the kernel: rebind a local variable, or write into a tensor"
    )


def check_effects() -> None:
    regions = current().regions
    if regions and (what := regions[-1].snapshot.change()):
        refuse_effect(what)


def check_iterator(iterator: object) -> None:
    if isinstance(iterator, Iterator) and any(r.snapshot.holds(iterator) for r in current().regions):
        refuse_effect("an iterator")


@contextlib.contextmanager
def region(control: _core.Loop | _core.Branch, snapshot: Snapshot) -> Iterator[None]:
    """Around all the tracing of `control`. If that is unfinished at the end, it is discarded."""
    trace, is_branch = current(), isinstance(control, _core.Branch)
    trace.regions.append(Region(is_branch, snapshot))
    try:
        yield
        check_effects()
    except Exception as error:
        snapshot.restore()
        trace.escaped = error
        if is_branch and not isinstance(error, CompileError | InternalError | NameError):
            trace.escaped = reworded(error) or CompileError(
                f"{error!r} was raised while a run-time branch was traced, which happens whatever its "
                "condition: to fail when the kernel runs, use `assert condition, message`"
            )
            raise trace.escaped.with_traceback(error.__traceback__) from None
        raise
    finally:
        trace.regions.pop()
        control.close()


@contextlib.contextmanager
def catching(types: Callable[[], Any]) -> Iterator[None]:
    """Around the body of a `try` that handles `types()`."""
    handlers = current().handlers
    handlers.append(types)
    try:
        yield
    finally:
        handlers.pop()
