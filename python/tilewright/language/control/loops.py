"""Whether a loop is unrolled, or kept as a loop of the kernel."""

import functools
from collections.abc import Callable, Iterable
from types import GeneratorType
from typing import Any

from tilewright._core import CompileError, InternalError
from tilewright.language.control.branches import Truth, assert_, truth
from tilewright.language.control.frames import JUMPED, LEAVING, RETURNED, RUNNING, Block, Frame
from tilewright.language.control.ranges import Range
from tilewright.language.control.regions import check_iterator
from tilewright.language.control.rolled import Iteration, RolledLoop
from tilewright.language.control.variables import Lost, State, is_number
from tilewright.language.rewriting.statements import Site
from tilewright.language.tensor import Tensor
from tilewright.language.tracing import current

# A range with constant bounds is unrolled if it is this short, while that makes no more copies of a body
# within nested loops than this.
MAX_UNROLLED = 8
MAX_COPIES = 16


def _between_iterations(site: Site) -> Site:
    return site._replace(needed=site.needed_again, jumps=site.jumps | {"break"})


def _unless_left(frame: Frame, site: Site, iterations: Block, *blocks: object) -> None:
    """Runs some iterations of a loop, unless an earlier one has left it."""

    def run() -> None:
        iterations()
        frame.update({JUMPED: False})

    known = {JUMPED: False, LEAVING: True} | ({} if "break" in site.jumps else {RETURNED: True})
    frame.unless(LEAVING, _between_iterations(site), run, known, *blocks)


def _unroll(frame: Frame, site: Site, items: Iterable[object], iteration: Iteration) -> None:
    iterator = iter(items)
    check_iterator(iterator)
    for item in iterator:
        _unless_left(frame, site, functools.partial(iteration, item), iteration)
        if frame[LEAVING] is True:
            return
        if frame[LEAVING] is not False and isinstance(iterator, GeneratorType):
            raise CompileError("a loop over a generator cannot be left on a run-time condition")


def _roll(frame: Frame, site: Site, iterations: range, iteration: Iteration, *, peeled: bool) -> str | None:
    """Keeps a loop with constant bounds; or else changes nothing, and gives the reason."""
    trace, before = current(), frame.state({*site.rebound, *RUNNING})
    escaped = trace.escaped

    def accept(start: State, end: State) -> None:
        for name in site.needed:
            if isinstance(start[name], Lost) and end[name] is not start[name]:
                raise CompileError(f"'{name}' is read after the loop, which cannot carry it")
            is_data = isinstance(end[name], Tensor) and not end[name]._value.weak
            if is_number(before[name]) and not is_data and not peeled:
                raise CompileError(f"'{name}' may be a constant that the loop computes")

    def run() -> None:
        loop = RolledLoop(frame, site, Range(iterations.start, iterations.stop, iterations.step), iteration)
        if not loop.snapshot.can_restore:
            raise CompileError("the loop may change an iterator or a NumPy array")
        loop.run(accept)

    try:
        _unless_left(frame, site, run, iteration)
    except InternalError:
        raise
    except Exception as error:
        frame.update(before)
        trace.escaped = escaped
        return str(error)  # the error would keep the kernel's variables alive, in a cycle with its traceback
    return None


def _constant_loop(frame: Frame, site: Site, iterations: range, iteration: Iteration) -> None:
    trace = current()
    copies = trace.copies
    if not iterations[MAX_UNROLLED:] and copies * len(iterations) <= MAX_COPIES:
        trace.copies *= len(iterations)
        try:
            _unroll(frame, site, iterations, iteration)
        finally:
            trace.copies = copies
        return
    if _roll(frame, site, iterations, iteration, peeled=False) is None:
        return
    # The first iteration is often the only odd one. And those that make no operation cost the kernel nothing.
    operations = trace.operations
    while iterations and trace.operations == operations and frame[LEAVING] is not True:
        _unroll(frame, site, iterations[:1], iteration)
        iterations = iterations[1:]
    if not iterations or frame[LEAVING] is True:
        return
    if (reason := _roll(frame, site, iterations, iteration, peeled=True)) is not None:
        try:
            _unroll(frame, site, iterations, iteration)
        except CompileError as error:
            if reason != str(error):
                error.add_note(f"A loop around this was unrolled, because otherwise: {reason}")
            raise


def _on_row(iteration: Iteration, rows: Tensor, index: object) -> object:
    return iteration(rows[index])


def for_(frame: Frame, site: Site, items: Any, iteration: Iteration) -> None:
    if isinstance(items, Tensor) and items.ndim > 0:
        iteration, count = functools.partial(_on_row, iteration, items), items.shape[0]
        items = range(count) if isinstance(count, int) else Range(0, count, 1)
    if isinstance(items, range):
        _constant_loop(frame, site, items, iteration)
    elif isinstance(items, Range):
        assert_(truth(items.step), lambda: ["the step of a range must not be zero"])
        RolledLoop(frame, site, items, iteration).run()
    else:
        _unroll(frame, site, items, iteration)


def while_(frame: Frame, site: Site, test: Callable[[], Truth], iteration: Iteration) -> None:
    """Plain Python, until whether to go on is a run-time value."""

    def finish(condition: Truth) -> None:
        def run() -> None:
            RolledLoop(frame, site, test, iteration).run()

        frame.if_(_between_iterations(site), condition, run, lambda: None, test, iteration)

    while (condition := test()) is True:
        iteration(None)
        frame.update({JUMPED: False})
        if frame[LEAVING] is not False:
            _unless_left(frame, site, lambda: finish(test()), test, iteration)
            return
    finish(condition)
