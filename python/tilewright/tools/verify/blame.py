"""Whether a wrong result comes from the kernel's source, from a pass or from code generation."""

from collections.abc import Callable, Iterator

from tilewright import _core, forks
from tilewright.tools.arrays import Array
from tilewright.tools.verify import promises, runs
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.runs import Outcome, Run


def blame(example: Example, call: Call, run: Run, is_right: Callable[[Outcome], bool]) -> str:
    """`is_right` is the test that the compiled `run` failed."""

    def interpret(after: str | None) -> Outcome:
        def action(prepared: _core.PreparedCall, results: list[Array], _: Run) -> None:
            prepared.interpret(results, after)

        return runs.execute(example, call, run, action)

    def after_each_pass() -> Iterator[tuple[str | None, Outcome]]:
        for after in (None, *(name for name, _ in example.prepared.passes()[1:])):
            with forks.time_limit(promises.PATIENCE):
                outcome = interpret(after)
            yield after, outcome

    try:
        if broken := promises.broken(example, call):
            return f"The kernel's source is at fault: {broken}"
        for after, outcome in forks.stream(after_each_pass):
            if is_right(outcome):
                continue
            if after is None:
                return "The interpreter fails this too, so the kernel's source differs from the reference."
            return _our_bug(f"pass '{after}'")
    except forks.Died as death:
        return f"The interpreter {promises.trouble(death)}, so the cause is not known."
    return (
        f"{_our_bug('code generation, after all the passes')} If the error is slight, the kernel may instead"
        " magnify the last bit of a function such as exp, which the two round differently."
    )


def _our_bug(place: str) -> str:
    return f"The interpreter is right, and the compiled code parts from it at {place}: a bug in Tilewright."
