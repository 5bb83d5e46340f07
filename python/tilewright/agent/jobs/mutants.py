"""A test of the test: the cases that a kernel has passed must fail kernels that are slightly wrong.

Faults are wrong by construction, so each must be noticed. A mutant of the source may well be right, as a
softmax is that subtracts another number than the maximum, and that cannot be decided. So those that survive
are reported, and only a kernel in which hardly anything matters is refused.
"""

import random
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from tilewright import _core, forks
from tilewright.agent.errors import Refused
from tilewright.agent.jobs.loading import load
from tilewright.agent.jobs.mutations import mutations
from tilewright.agent.state import Mutants, State
from tilewright.tools.arrays import Array
from tilewright.tools.verify import runs
from tilewright.tools.verify.call import Call, is_float
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.judge import Judge, Standard
from tilewright.tools.verify.memory import Layout
from tilewright.tools.verify.runs import Outcome, Outputs, Run

_ENOUGH_KILLED, _MOST_RUN, _MOST_TRACED = 5, 12, 100  # each that is run must be compiled
_PATIENCE = 60  # seconds; a mutant's loop may never end


class _Cases:
    """The smallest first, where a mistake costs least to find."""

    def __init__(self, standard: Standard, calls: list[Call]) -> None:
        self.calls = sorted(calls, key=lambda call: call.elements)
        self._standard = standard
        self._judges: dict[int, Judge] = {}

    def is_passed(self, index: int, outputs: Outputs) -> bool | None:
        """None if the case says nothing either way."""
        judge = self._judges[index] = self._judges.get(index) or Judge(self._standard, self.calls[index])
        judge.forget()
        return False if judge.objection(outputs) else judge.is_conclusive or None

    def are_passed(self, outcomes: Iterator[Outputs | None]) -> bool:
        passed = False
        for index, outputs in enumerate(outcomes):
            if outputs is None or (answer := self.is_passed(index, outputs)) is False:
                return False
            passed |= bool(answer)
        return passed


def must_fail(
    source: str,
    state: State,
    example: Example,
    standard: Standard,
    calls: list[Call],
    seed: int,
) -> Mutants:
    cases = _Cases(standard, [*calls, example.call])
    right = [_run(example, call).outputs for call in cases.calls]
    with np.errstate(all="ignore"):
        result = Mutants(
            faults=_check_faults(cases, right, standard.tolerance), killed=[], survived=[], discarded=0
        )
        # A capture's other functions are ours, and most of what they do is for inputs that are seldom drawn.
        candidates = mutations(source, only=state.spec.name if state.given else None)
        programs = {example.prepared.program.fingerprint()}
        for number, mutation in enumerate(random.Random(seed).sample(candidates, len(candidates))):
            ran = len(result.killed) + len(result.survived)
            if len(result.killed) == _ENOUGH_KILLED or ran == _MOST_RUN or number == _MOST_TRACED:
                break
            mutant = _traced(mutation.apply(source), f"mutant{number}.py", state.spec.name, example)
            if not mutant or mutant.prepared.program.fingerprint() in programs:
                result.discarded += 1
                continue
            programs.add(mutant.prepared.program.fingerprint())
            try:
                survives = cases.are_passed(_outputs(mutant, cases.calls, right))
            except (forks.Died, _core.CompileError, _core.InternalError):
                result.discarded += 1
            else:
                (result.survived if survives else result.killed).append(str(mutation))
    if len(result.survived) > 3 * len(result.killed) + 2:
        raise Refused(
            f"{len(result.survived)} mutants of the kernel passed, and only {len(result.killed)} failed. "
            "Either most of it has no effect, or the inputs do not reach it:\n  "
            + "\n  ".join(result.survived)
        )
    return result


def _run(example: Example, call: Call) -> Outcome:
    def action(prepared: _core.PreparedCall, results: list[Array], _: Run) -> None:
        with forks.time_limit(_PATIENCE):
            prepared.run(results, poison=True)

    run = Run(Layout.GIVEN, _core.get_num_threads())
    (outcome,) = forks.stream(lambda: [runs.execute(example, call, run, action)])
    return outcome


def _outputs(mutant: Example, calls: list[Call], right: list[Outputs]) -> Iterator[Outputs | None]:
    """None where it fails before any value is compared."""
    for call, expected in zip(calls, right, strict=True):
        outputs = _run(mutant, call).outputs
        is_alike = [x.shape for x in outputs.values()] == [x.shape for x in expected.values()]
        yield outputs if is_alike else None


def _traced(source: str, file: str, name: str, original: Example) -> Example | None:
    """A mutant that the compiler or the interface would stop says nothing about the cases."""
    try:
        mutant = Example(load(source, file)[name], original.call)
    except Exception:
        return None
    is_alike = (mutant.prepared.results, mutant.prepared.written) == (
        original.prepared.results,
        original.prepared.written,
    )
    return mutant if is_alike else None


def _faults(x: Array, tolerance: float) -> dict[str, Array]:
    if x.dtype == np.bool_:
        return {"is false throughout": np.zeros_like(x), "is inverted": ~x}
    if not is_float(x.dtype):
        return {"is zero throughout": np.zeros_like(x), "is off by one": x + x.dtype.type(1)}
    error = 8 * tolerance + 2 * float(ml_dtypes.finfo(x.dtype).eps)  # type: ignore[no-untyped-call]
    scaled = (x.astype(float) * (1 + error)).astype(x.dtype)
    return {"is zero throughout": np.zeros_like(x), f"is too large by {error:.1g} of itself": scaled}


def _check_faults(cases: _Cases, right: list[Outputs], tolerance: float) -> int:
    count = 0
    for name in right[0]:
        faults = [_faults(outputs[name], tolerance) for outputs in right]
        for fault in faults[0]:
            wrong = [
                {**outputs, name: np.asarray(each[fault])}
                for outputs, each in zip(right, faults, strict=True)
            ]
            if all(
                np.array_equal(a[name], b[name], equal_nan=True) for a, b in zip(right, wrong, strict=True)
            ):
                continue
            if cases.are_passed(iter(wrong)):
                raise Refused(f"verification proves nothing here: it also passes if {name} {fault}")
            count += 1
    return count
