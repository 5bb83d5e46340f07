"""Taking a run through its stages. What comes next follows from the state, which is saved at each step."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NoReturn, Protocol

from pydantic import ValidationError

from tilewright import _core
from tilewright.agent import lessons, report, sources, stages
from tilewright.agent.errors import STALE, AgentError, Refused, problems
from tilewright.agent.sandbox import SLOW, Sandbox
from tilewright.agent.state import Entry, Measurement, Stage, Tuning
from tilewright.agent.workspace import Workspace
from tilewright.tools import units

# Where a stage that has used up its attempts goes back to. Nothing goes back past the freezing.
_EARLIER = {Stage.ALGORITHM: Stage.PLAN, Stage.CONSTRUCTION: Stage.DESIGN, Stage.VERIFICATION: Stage.DESIGN}


class Run:
    def __init__(self, workspace: Workspace, tell: Callable[[Entry], None]) -> None:
        self.workspace, self.state, self._tell = workspace, workspace.state, tell
        self.sandbox = Sandbox(self.state, self.seconds_left)
        self._started = time.monotonic() - self.state.seconds
        self._verdict_is_inherited = bool(self.state.verdict)

    def seconds_left(self) -> float:
        return self.state.limits.max_seconds - (time.monotonic() - self._started)

    def wait(self, seconds: float) -> None:
        self.save()
        time.sleep(seconds)

    def advance(self) -> bool:
        """Does all that takes no role. True if an artefact is needed, and false if the run is complete."""
        state = self.state
        if state.failure:
            raise self._failure()
        while not self._is_complete():
            if self.seconds_left() <= 0:
                self.fail(f"its {state.limits.max_seconds:g} s are spent; raise --max-seconds to go on")
            if state.pending is not None:
                self._judge()
            elif state.stage != Stage.OPTIMISATION and state.attempts >= state.limits.attempts:
                self._give_up()
            elif state.stage == Stage.VERIFICATION and not state.attempts:
                state.pending = (state.kernel or stages.assembly(state)).model_dump(mode="json")
            elif state.stage != Stage.OPTIMISATION or not self._optimise():
                return True
        return False

    def submit(self, text: str) -> None:
        """The present role's artefact, as JSON. It is saved before `advance` takes it through its gate."""
        try:
            artefact = stages.STAGES[self.state.stage].artefact.model_validate_json(text)
        except ValidationError as error:
            self.reject(f"the artefact does not fit its schema:\n{problems(error)}")
        else:
            self.state.pending = artefact.model_dump(mode="json")
            self.save()

    def reject(self, finding: str) -> None:
        state = self.state
        entry = self._entry(finding, passed=False)
        state.attempts += 1
        state.rewrites += state.stage == Stage.OPTIMISATION
        entry.artefact, state.pending = state.pending, None
        self._record(entry)

    def roll_back(self, stage: Stage, reason: str) -> None:
        state = self.state
        allowed = [Stage.ARCHITECTURE, Stage.DESIGN] if state.frozen else [Stage.PLAN]
        allowed = [each for each in allowed if each.number < state.stage.number < Stage.OPTIMISATION.number]
        if stage not in allowed:
            why = " The specification and the reference are frozen: for others, start a new run."
            raise AgentError(
                f"{state.stage.heading} can go back to {' or '.join(allowed) or 'no other stage'}."
                + why * bool(state.frozen and stage.number <= Stage.ALGORITHM.number)
            )
        if state.roll_backs >= state.limits.roll_backs:
            raise AgentError(f"the run has had its {units.count(state.limits.roll_backs, 'roll-back')}")
        entry = Entry(
            stage=stage, role="orchestrator", passed=False, finding=f"Rolled back to here: {reason}"
        )
        state.roll_backs, state.attempts, state.pending = state.roll_backs + 1, 0, None
        state.design, state.modules, state.kernel, state.verdict = None, {}, None, None
        if stage != Stage.DESIGN:
            state.architecture = None
        if stage == Stage.PLAN:
            state.specification = None
        self._record(entry)

    def fail(self, why: str) -> NoReturn:
        module = f", in the module {self.state.module}" * bool(self.state.module)
        self.state.failure = f"the run failed at {self.state.stage.heading}{module}: {why}"
        self.save()
        raise self._failure()

    def save(self, more: Mapping[str, str] | None = None) -> None:
        if not self.state.exported:
            self.state.seconds = time.monotonic() - self._started
        files = {**dict(sources.files(self.state)), **(more or {}), "report.md": report.render(self.state)}
        self.workspace.save(files)

    def _failure(self) -> AgentError:
        advice = f"Nothing is lost: `tilewright agent --resume` takes up {self.workspace.root} again."
        return AgentError(f"{self.state.failure}\n{advice}")

    def _is_complete(self) -> bool:
        self.state.exported &= self.state.is_verified and not self.workspace.lacks("export")
        return self.state.exported

    def _judge(self) -> None:
        state = self.state
        definition = stages.STAGES[state.stage]
        artefact = definition.artefact.model_validate(state.pending)
        entry = self._entry("", passed=True)
        try:
            entry.finding = definition.gate(state, artefact, self.sandbox)
        except Refused as refusal:
            if self.seconds_left() > 0:  # or else the gate was cut short, and the artefact is not to blame
                self.reject(str(refusal))
            return
        last = state.journal[-1] if state.attempts else None
        state.pending, state.attempts = None, 0
        state.rewrites += entry.stage == Stage.OPTIMISATION and not state.rewritten
        self._record(entry)
        if last and artefact.notes and not state.rewritten:
            try:
                lessons.learn(entry.stage, state.spec.name, last.finding, artefact.notes)
            except OSError as error:  # as under a read-only home; a hint is not worth the run
                advice = "set TILEWRIGHT_LESSONS_FILE to a place that can be written"
                print(f"warning: a lesson could not be kept ({error}); {advice}", file=sys.stderr)

    def _give_up(self) -> None:
        state = self.state
        why = state.journal[-1].finding
        if state.attempts > 1:
            why = f"{state.attempts} attempts were refused. The last: {why}"
        if state.stage not in _EARLIER or state.roll_backs >= state.limits.roll_backs:
            self.fail(why)
        self.roll_back(_EARLIER[state.stage], f"at {state.stage.heading}, {why}")

    def _optimise(self) -> bool:
        """One step of the last stage, unless that is the optimiser's."""
        state = self.state
        is_rewriting = not state.rewritten and state.rewrites < state.limits.rewrites
        try:
            if not is_rewriting and not state.tuning:
                self._tune()
            elif not state.measurement:
                state.measurement = Measurement.model_validate(self.sandbox.run("speed.measure", SLOW))
                self.save()
            elif is_rewriting:
                return False
            else:
                self.workspace.forget_absent("export")
                self.save(self.sandbox.run("speed.export", SLOW))
                state.exported = True
                self.save()
        except Refused as refusal:
            if str(refusal) == STALE and self._verdict_is_inherited:  # from another release of the compiler
                state.verdict, state.attempts, self._verdict_is_inherited = None, 0, False
            elif self.seconds_left() > 0:
                self.fail(str(refusal))
        return True

    def _tune(self) -> None:
        state = self.state
        seconds = min(state.limits.tune_seconds, self.seconds_left() / 2)
        tuning = Tuning.model_validate(self.sandbox.run("speed.tune", SLOW + seconds, seconds=seconds))
        tried = f"Of {units.count(tuning.candidates, 'other schedule')}"
        finding = f"{tried}, none is faster." if tuning.candidates else "No other schedule was tried."
        entry = Entry(stage=state.stage, role="tuner", passed=True, finding=finding)
        if tuning.tuned_seconds < tuning.default_seconds:
            gain = units.speedup(tuning.default_seconds / tuning.tuned_seconds)
            entry.finding = f"{tried}, the best is {gain} as fast, and is verified."
            try:
                self.sandbox.run("verification.tuned", SLOW, records=tuning.records, seed=stages.fresh_seed())
            except Refused as refusal:
                if self.seconds_left() <= 0:
                    return
                tuning.records, tuning.tuned_seconds = {}, tuning.default_seconds
                entry.passed, entry.finding = False, f"The tuned schedule was rolled back: {refusal}"
        if tuning.tuned_seconds < tuning.default_seconds:
            state.measurement = None
        state.tuning, state.rewritten = tuning, True
        self._record(entry)

    def _entry(self, finding: str, *, passed: bool) -> Entry:
        state = self.state
        return Entry(
            stage=state.stage,
            role=stages.role(state),
            module=state.module,
            passed=passed,
            finding=finding,
            notes=(state.pending or {}).get("notes", ""),
        )

    def _record(self, entry: Entry) -> None:
        self.state.journal.append(entry)
        self.save()
        self._tell(entry)


class Author(Protocol):
    """Whoever plays the roles, in a run that needs no one's help."""

    def answer(self, run: Run, /) -> None:
        """Submits the present role's artefact, or rejects its own attempt, or fails the run."""


@contextmanager
def running(workspace: Workspace, tell: Callable[[Entry], None]) -> Iterator[Run]:
    """Whatever would fail every candidate, or lose a lesson, is refused before any is blamed for it."""
    _core.compiler()
    if not workspace.state.given:
        lessons.read()
    run = Run(workspace, tell)
    with closing(run.sandbox):
        run.save()  # a run that was killed may have saved its state, and not its files
        yield run
