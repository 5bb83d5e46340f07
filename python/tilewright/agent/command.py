"""`tilewright agent`, from its options to its last line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from tilewright.agent import report, workspace
from tilewright.agent.drivers.transcriber import Transcriber
from tilewright.agent.errors import AgentError, problems
from tilewright.agent.orchestrator import Author, running
from tilewright.agent.state import LONGEST_REQUEST, Entry, Given, Limits, State
from tilewright.language.tracing import printable


@contextmanager
def reported(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        raise kind(report.plain(str(error))) from None


@contextmanager
def _as_options() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise AgentError(f"--{problems(error).splitlines()[0].replace('_', '-')}") from None


def limits(**options: float | None) -> Limits:
    with _as_options():
        return Limits.model_validate({name: value for name, value in options.items() if value is not None})


def wanted(request: str | None, reference: str | None, tolerance: float | None, caps: Limits) -> State:
    """The state that a new run would start from."""
    if reference is None:
        if len(request or "") > LONGEST_REQUEST:
            raise AgentError(f"a request may have at most {LONGEST_REQUEST:,} characters")
        return State(request=printable(request or ""), limits=caps)
    file, _, name = reference.rpartition(":")
    if not (file and name.isidentifier()):
        raise AgentError(f"name the function as FILE.py:NAME, not as {reference!r}")
    if not (path := Path(os.path.expanduser(file))).is_file():
        raise AgentError(f"there is no file {file}")
    with _as_options():
        return State(given=Given(path=str(path.resolve()), name=name, tolerance=tolerance), limits=caps)


def run(out: Path, start: State, model: Author | None, *, resume: bool) -> None:
    out = Path(os.path.expanduser(out))
    if start.given:  # a capture has one answer, whatever it is told
        start.limits.roll_backs = start.limits.rewrites = 0
    with workspace.reopen(out) if resume else workspace.create(out, start) as opened:
        state = opened.state
        if resume:
            _take_up(state, start)
        author = Transcriber() if state.given else model
        with running(opened, _tell) as present:
            while present.advance():
                if not author:
                    raise AgentError(f"{state.stage.heading} needs a model: give --base-url and --model")
                author.answer(present)
    print(f"\n{state.spec.name} is {report.outcome(state)}. {report.speed(state)}")
    print(report.plain(f"See {out / 'report.md'}"))


def _take_up(state: State, start: State) -> None:
    """The command line may repeat what the run is for, and may change its limits."""
    if start.request and start.request != state.request:
        raise AgentError(
            "the run to resume is for another request; leave it out, or choose another directory"
        )
    if state.given and not state.frozen:  # the user may have mended the file, or the command line
        given = start.given or state.given
        given.tolerance = given.tolerance or state.given.tolerance
        state.given, state.attempts = given, 0
        given.transcript = state.specification = state.pending = None
    elif start.given:
        _check_frozen(state, start.given)
    before = state.limits
    state.limits = before.model_copy(update=start.limits.model_dump(exclude_unset=True))
    if state.tuning and not state.tuning.candidates and state.limits.tune_seconds > before.tune_seconds:
        state.tuning, state.exported = None, False
    if state.failure and (state.given or state.attempts >= state.limits.attempts):
        state.attempts = 0
    state.failure = ""


def _check_frozen(state: State, new: Given) -> None:
    old = state.given
    if not old or (old.path, old.name) != (new.path, new.name) or new.tolerance not in (None, old.tolerance):
        raise AgentError("the run to resume has another reference or tolerance; choose another directory")
    assert state.reference
    path = Path(new.path)
    texts = {path: state.reference.source} | {path.parent / name: x for name, x in state.siblings.items()}
    for file, text in texts.items():
        if not file.is_file() or file.read_text("utf-8-sig", "replace") != text:
            raise AgentError(f"{file} has changed since it was frozen; choose another directory")


def _tell(entry: Entry) -> None:
    print(report.plain(report.event(entry)), flush=True)
