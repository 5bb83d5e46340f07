"""A loop that the kernel keeps, and what it carries from iteration to iteration."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.control import carried
from tilewright.language.control.branches import Truth, negation
from tilewright.language.control.frames import LEAVING, RESULT, RETURNED, RUNNING, Frame
from tilewright.language.control.ranges import Range
from tilewright.language.control.regions import region
from tilewright.language.control.variables import (
    RULE,
    UNNEEDED,
    Ledger,
    Lost,
    State,
    Values,
    alike,
    describe,
    leaves,
    map_leaves,
    placeholder,
    same,
)
from tilewright.language.operands import value
from tilewright.language.rewriting.statements import Site
from tilewright.language.tensor import Counter, Int, integer_of
from tilewright.language.tracing import here

Iteration: TypeAlias = Callable[[Any], object]
Review: TypeAlias = Callable[[State, State], None]

_FLAGS = {"break": [LEAVING], "continue": [], "return": [LEAVING, RETURNED, RESULT]}


class _TraceAgain(Exception):
    """An iteration has shown that it must be traced on other assumptions."""


class RolledLoop:
    """Over a range; or else a first iteration, and more for as long as a test holds."""

    def __init__(
        self, frame: Frame, site: Site, span: Range | Callable[[], Truth], iteration: Iteration
    ) -> None:
        self._frame, self._site, self._span, self._iteration = frame, site, span, iteration
        self.snapshot = frame.snapshot(site, iteration, span)
        flags = {name: RUNNING[name] for jump in site.jumps for name in _FLAGS[jump]}
        self._parallel = isinstance(span, Range) and span.parallel
        self._counted = isinstance(span, Range) and span.is_constant and not span.parallel
        self._before = self._opened(frame.state(site.needed_again)) | flags
        # The carried integers that would be constants if the loop were unrolled.
        self._counters = {
            path for path, x in leaves(self._before) if self._counted and type(x) in (int, Counter)
        }
        self._changed: set[str] = set()
        self._endless = False

    def run(self, accept: Review = lambda start, end: None) -> None:
        """`accept` sees the variables before and after an iteration, and may raise to discard the loop."""
        after = None
        while after is None:
            loop, ledger = self._open(), Ledger()
            with region(loop, self.snapshot):
                try:
                    after = self._trace(loop, ledger, accept)
                except _TraceAgain:
                    continue
        old = dict(leaves(self._before))
        self._bind(RUNNING | map_leaves(after, lambda path, x: x if path in self._changed else old[path]))
        if self._endless and "break" not in self._site.jumps:
            self._frame.update({LEAVING: True, RETURNED: True})

    def _opened(self, state: State) -> State:
        """To unroll a loop is better than to copy its lists, dicts and dataclasses."""
        return state if self._counted else carried.opened(state)

    def _open(self) -> _core.Loop:
        span = self._span
        if not isinstance(span, Range):
            return _core.Loop(here())
        start, stop, step = (
            (span.start, span.stop, span.step) if span.has_constant_step else (0, span.count(), 1)
        )
        bounds = operands.shape([start, stop])
        return _core.Loop(here(), _core.Range(bounds[0], bounds[1], step, span.parallel))

    def _item(self, loop: _core.Loop) -> object:
        span = self._span
        if not isinstance(span, Range):
            return None
        index = integer_of(loop.index, Counter if self._counted else Int)
        return index if span.has_constant_step else span.start + index * span.step

    def _trace(self, loop: _core.Loop, ledger: Ledger, accept: Review) -> State:
        frame, before = self._frame, dict(self._before)
        if RESULT in before:
            before[RESULT] = placeholder(before[RESULT])
        kept = [name for name, x in before.items() if not (self._parallel or isinstance(x, Lost))]

        def end_of_iteration() -> Values:
            end = start | self._opened({name: frame[name] for name in before if frame[name] is not UNNEEDED})
            self._compare(start, end)
            accept(start, end)
            return ledger.pack({name: end[name] for name in kept})

        def leave_if(condition: Truth) -> None:
            if condition is not False:
                loop.leave_if(value(condition), values)

        more, values = loop.trace(ledger.pack({name: before[name] for name in kept}))
        while more:
            start = ledger.unpack(before, values, self._counters)
            self._bind(start | RUNNING)
            self._iteration(self._item(loop))
            values = end_of_iteration()
            leave_if(frame[LEAVING])
            if not isinstance(self._span, Range) and frame[LEAVING] is not True:
                frame.update(RUNNING)
                condition = self._span()
                self._endless = condition is True
                values = end_of_iteration()
                leave_if(negation(condition))
            here()
            more, values = loop.trace(values)
        return ledger.unpack(before, values, self._counters)

    def _bind(self, state: State) -> None:
        for name in self._site.needed_again:
            if isinstance(state[name], Lost) and not state[name].reason:
                state[name] = Lost(
                    f"'{name}' is first bound in a run-time loop, so it has no value in the next iteration "
                    "or after the loop: bind it before the loop"
                )
        self._frame.update(dict.fromkeys(self._site.rebound, UNNEEDED) | carried.closed(state))

    def _compare(self, start: State, end: State) -> None:
        """Checks that the iteration ends with variables of the kinds that it was assumed to start with."""
        if self._parallel and self._frame[LEAVING] is not False:
            raise CompileError("the iterations of tw.parallel are independent, so none can break or return")
        if start.get(RESULT) is UNNEEDED and end[RESULT] is not UNNEEDED:
            self._before[RESULT] = end[RESULT]
            raise _TraceAgain
        for name, old in start.items():
            if not isinstance(old, Lost) and not (same if self._parallel else alike)(old, end[name]):
                reason = self._why_not_carried(name, old, end[name])
                if name == RESULT:
                    raise CompileError(reason)
                # It is an error only if it is read, which may depend on a constant condition.
                self._before[name] = Lost(reason)
                self._counters -= dict(leaves({name: old})).keys()
                raise _TraceAgain
        for name, old in start.items():
            carried.merge(name, old, end[name])
        first, last = dict(leaves(start)), dict(leaves(end))
        self._changed |= {path for path in first if not same(first[path], last[path])}
        if others := {path for path in self._counters if type(last[path]) not in (int, Counter)}:
            self._counters -= others
            raise _TraceAgain

    def _why_not_carried(self, name: str, old: object, new: object) -> str:
        if self._parallel:
            return (
                f"the iterations of tw.parallel are independent, so they cannot rebind '{name}', which "
                "another iteration or the code after the loop reads: use range, or write into a tensor"
            )
        if isinstance(new, Lost):
            return new.reason or f"a run-time loop deletes '{name}'"
        return (
            f"{name if name == RESULT else repr(name)} is {describe(old)} before an iteration of a run-time "
            f"loop, and {describe(new)} after it: {RULE}"
        )
