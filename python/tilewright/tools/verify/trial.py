"""One draw, from running the kernel to a finding."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from tilewright.tools.verify import differences, runs
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.judge import Judge, Standard
from tilewright.tools.verify.memory import Layout, bits
from tilewright.tools.verify.reference import Rejected
from tilewright.tools.verify.runs import Outcome, Run


class Status(Enum):
    PASSED = auto()
    FAILED = auto()
    SKIPPED = auto()
    REFUSED = auto()  # by an `assert` of the kernel's, though the reference took it
    EXCUSED = auto()  # in most of an output, so that a wrong kernel would have done as well


@dataclass(frozen=True)
class Finding:
    status: Status
    message: str = ""
    run: Run | None = None  # the one that failed
    is_right: Callable[[Outcome], bool] | None = None  # the test that it failed, if there is more to find out
    hung: bool = False
    refusal: Exception | None = None  # by the kernel alone
    elements: int = 0
    unresolved: int = 0
    seconds: float = 0  # that the reference took


def trial(example: Example, standard: Standard, call: Call, all_layouts: bool) -> Finding:
    outcomes = runs.compiled(example, call, runs.schedule(all_layouts))
    for run, outcome in outcomes.items():
        if outcome.hung:  # and so might the reference, which nothing would stop
            return Finding(Status.FAILED, outcome.damage, run, hung=True)
    try:
        judge, rejection = Judge(standard, call), ""
    except Rejected as error:
        judge, rejection = None, str(error)

    def is_right(outcome: Outcome) -> bool:
        return not outcome.damage and not (judge and (outcome.refusal or judge.objection(outcome.outputs)))

    for run, outcome in outcomes.items():
        if outcome.damage:
            return Finding(Status.FAILED, outcome.damage, run, is_right)
    for run, outcome in outcomes.items():
        if isinstance(outcome.refusal, MemoryError):
            return Finding(Status.SKIPPED, f"the kernel runs out of memory: {outcome.refusal}")
        if outcome.refusal and not judge:
            return Finding(Status.SKIPPED, f"both refuse it: {outcome.refusal}")
        if outcome.refusal:
            status = Status.REFUSED if _is_assertion(outcome.refusal) else Status.FAILED
            message = f"the kernel alone refuses it: {type(outcome.refusal).__name__}: {outcome.refusal}"
            return Finding(status, message, run, is_right, refusal=outcome.refusal)

    (first_run, first), *others = outcomes.items()
    for run, outcome in others:
        if run.layout == Layout.GIVEN and (change := _change(first, outcome, run)):
            return Finding(Status.FAILED, change, first_run if run.threads == 1 else run, is_right)
    if not judge:
        return Finding(Status.SKIPPED, f"the reference refuses it: {rejection}")
    for run, outcome in others:
        is_new = run.threads == 1 or run.layout != Layout.GIVEN
        if is_new and (objection := judge.objection(outcome.outputs)):
            return Finding(Status.FAILED, objection, run, is_right)
    if not judge.is_conclusive:
        return Finding(Status.EXCUSED, "most of an output differs, but rounding moves the reference as much")
    return Finding(Status.PASSED, elements=judge.evidence, unresolved=judge.unresolved, seconds=judge.seconds)


def _change(first: Outcome, outcome: Outcome, run: Run) -> str:
    for name, x in outcome.outputs.items():
        if (changed := bits(x) != bits(first.outputs[name])).any():
            how = (
                "is left unwritten, or changes with memory that nothing wrote"
                if run.threads == 1
                else "has other bits than at 1 thread"
            )
            return f"{name} {how}: {differences.describe(changed, x, first.outputs[name])}"
    return ""


def _is_assertion(error: Exception) -> bool:
    """As opposed to an operation's complaint about its operands, which starts with its name."""
    return isinstance(error, ValueError) and not re.match(r"(\S+|in-place operator): ", str(error))
