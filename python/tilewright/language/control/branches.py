"""Branches and conditional expressions."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.control import carried
from tilewright.language.control.regions import region
from tilewright.language.control.variables import (
    RULE,
    UNNEEDED,
    Ledger,
    Lost,
    State,
    alike,
    describe,
    leaves,
    placeholder,
    same,
)
from tilewright.language.effects import Snapshot
from tilewright.language.operands import value
from tilewright.language.tensor import Int, Tensor, is_counted
from tilewright.language.tracing import current, here, may_raise, printable

# Known now, or a bool scalar.
Truth: TypeAlias = bool | Tensor

_VALUE = "the chosen value"


def truth(x: Any) -> Truth:
    if isinstance(x, Tensor) and x.ndim > 0:
        raise CompileError(
            f"a condition must be a scalar, unlike {x!r}: reduce it, or choose each element with tw.where"
        )
    if not isinstance(x, Tensor | Int):
        return bool(x)
    return x if isinstance(x, Tensor) and x.dtype.kind == "b" else x != 0


def negation(condition: Truth) -> Truth:
    return not condition if isinstance(condition, bool) else ~condition


def _meet(name: str, a: object, b: object) -> object:
    """The form of a variable after a branch whose arms leave these in it."""
    if isinstance(a, Lost) and isinstance(b, Lost):
        return b if a is UNNEEDED or b.reason else a
    if isinstance(a, Lost) or isinstance(b, Lost):
        reason = a.reason if isinstance(a, Lost) else b.reason  # type: ignore[attr-defined]
        return Lost(reason or f"'{name}' is bound on only one side of a run-time branch: bind it before")
    if alike(a, b):
        carried.merge(name, a, b)
        return a
    return Lost(
        f"{name if ' ' in name else repr(name)} is {describe(a)} or {describe(b)}, depending on a run-time "
        f"condition: {RULE}"
    )


def _fill(state: State, examples: State, before: State) -> State:
    """The arm's variables, with something in place of those that only the other arm needs."""
    filled = dict(state)
    for name, x in state.items():
        if x is UNNEEDED:
            example = examples.get(name, before[name])
            filled[name] = example if same(example, before[name]) else placeholder(example)
        elif not isinstance(x, Lost):
            examples.setdefault(name, x)
    return filled


def choose(condition: Tensor, before: State, arm: Callable[[bool], State], snapshot: Snapshot) -> State:
    """The variables after a run-time branch. `arm(holds)` traces one side, and gives their values there."""
    if is_counted(condition):  # unrolling the loop around it is better than copying a container
        return _choose(condition, before, arm, snapshot)
    after = _choose(condition, carried.opened(before), lambda holds: carried.opened(arm(holds)), snapshot)
    return carried.closed(after)


def _choose(condition: Tensor, before: State, arm: Callable[[bool], State], snapshot: Snapshot) -> State:
    examples: State = {}
    while True:
        ledger, ends, guessed = Ledger(), list[State](), set[str]()
        branch = _core.Branch(here(), value(condition))
        with region(branch, snapshot):
            more, values = branch.trace(ledger.pack(before))
            while more:
                end = arm(branch.holds)
                if not ends:
                    guessed = {name for name in end if end[name] is UNNEEDED and name not in examples}
                ends.append(_fill(end, examples, before))
                if any(name in examples and not same(examples[name], before[name]) for name in guessed):
                    break  # only now is it known what the first arm should have left there
                after = {name: _meet(name, ends[0][name], x) for name, x in ends[-1].items()}
                kept = {name: x for name, x in ends[-1].items() if not isinstance(after[name], Lost)}
                here()
                more, values = branch.trace(ledger.pack(kept))
        if not more:
            break
    constant = {name: x for name, x in after.items() if len(ends) > 1 and same(x, ends[-1][name])}
    paths = [{path for path, x in leaves(end) if is_counted(x)} for end in ends]
    counters = set.intersection(*paths) if is_counted(condition) else set()
    return ledger.unpack(after, values, counters) | constant


def select(condition: Truth, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    chosen = choose(
        condition,
        {_VALUE: UNNEEDED},
        lambda holds: {_VALUE: then() if holds else otherwise()},
        Snapshot([then, otherwise], ()),
    )[_VALUE]
    if isinstance(chosen, Lost):
        raise CompileError(chosen.reason)
    return chosen


def both(left: Any, right: Callable[[], Any]) -> Any:
    return select(truth(left), right, lambda: left)


def either(left: Any, right: Callable[[], Any]) -> Any:
    return select(truth(left), lambda: left, right)


def _shown(part: object) -> str | _core.Index:
    if isinstance(part, Int) or (isinstance(part, Tensor) and part.ndim == 0 and part.dtype.kind in "iu"):
        return operands.index(part, "a message's number")
    return printable(format(part))


def assert_(condition: Truth, message: Callable[[], list[object]]) -> None:
    if condition is True:
        return
    if condition is False and not any(region.is_branch for region in current().regions):
        raise AssertionError("".join(map(format, message())))
    may_raise(ValueError)
    parts = [_shown(part) for part in message()]
    _core.require(here(), value(condition), parts)
