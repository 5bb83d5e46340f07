"""Whether a wrong result comes from the kernel's source, from a pass or from code generation."""

import os
from collections.abc import Callable, Iterator

from tilewright import _core
from tilewright.tools.arrays import Array
from tilewright.tools.verify import child, runs
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.runs import Outcome, Run

_PATIENCE = 20  # seconds for one run of the interpreter


def blame(example: Example, call: Call, run: Run, is_right: Callable[[Outcome], bool]) -> str:
    """`is_right` is the test that the compiled `run` failed."""

    def interpret(after: str | None) -> Outcome:
        def action(bound: _core.Bound, results: list[Array], _: Run) -> None:
            bound.interpret(results, after)

        return runs.execute(example, call, run, action)

    def stages() -> Iterator[tuple[str | None, Outcome]]:
        for after in (None, *(name for name, _ in example.bound.passes()[1:])):
            with child.time_limit(_PATIENCE):
                outcome = interpret(after)
            yield after, outcome

    try:
        (broken,) = child.stream(lambda: [_broken_promise(example, call)])
        if broken:
            return f"The kernel's source is at fault: {broken}"
        for after, outcome in child.stream(stages):
            if is_right(outcome):
                continue
            if after is None:
                return "The interpreter fails this too, so the kernel's source differs from the reference."
            return _our_bug(f"pass '{after}'")
    except child.Died as death:
        trouble = "is too slow at these sizes" if death.timed_out else f"died ({death})"
        return f"The interpreter {trouble}, so the cause is not known."
    return _our_bug("code generation, after all the passes")


def _our_bug(place: str) -> str:
    return f"The interpreter is right, and the compiled code parts from it at {place}: a bug in Tilewright."


def _broken_promise(example: Example, call: Call) -> str:
    """Only the checking interpreter minds overlapping turns of `tw.parallel`, and reads of `tw.empty`."""

    def refusal(checked: str) -> str:
        os.environ["TILEWRIGHT_CHECK"] = checked  # in the child only
        copies = call.replacing({name: x.copy() for name, x in call.tensors.items()})
        try:
            with child.time_limit(_PATIENCE):
                copies.pass_to(_core.Kernel(example.kernel._tracer).interpret)
        except (ValueError, IndexError, MemoryError) as error:
            return str(error)
        return ""

    return broken if (broken := refusal("1")) and not refusal("0") else ""
