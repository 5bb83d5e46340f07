"""report.md. Whatever a user, a model or their code has said stands in a fence or a code span, as text."""

import re
from collections.abc import Iterator

from tilewright.agent.expressions import spell
from tilewright.agent.specification import Constant, TensorInput, TensorType
from tilewright.agent.state import Entry, State
from tilewright.tools import units

_ROLLERS = ("orchestrator", "optimiser", "tuner")
_MOST_LINES = 12


def plain(text: str) -> str:
    """Without the characters that a terminal would act on."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def headline(entry: Entry) -> str:
    who = f"{entry.role}, {entry.module}" if entry.module else entry.role
    result = "passed" if entry.passed else "rolled back" if entry.role in _ROLLERS else "refused"
    return f"{entry.stage.number} {entry.stage.title()} ({who}): {result}"


def event(entry: Entry) -> str:
    lines = [*entry.finding.splitlines()[: 1 if entry.passed else _MOST_LINES], *entry.notes.splitlines()]
    return "\n".join([headline(entry), *(f"    {line}" for line in lines if line.strip())])


def outcome(state: State) -> str:
    """Of a run that is complete."""
    assert state.tuning
    if not state.tuning.candidates:
        return "verified and exported, with the default schedule: no other was tried"
    if not state.tuning.records:
        return "verified and exported, with the default schedule: a faster one failed verification"
    return "verified, tuned and exported"


def render(state: State) -> str:
    return plain("\n\n".join(_sections(state))) + "\n"


def _sections(state: State) -> Iterator[str]:
    yield f"# `{state.spec.name}`" if state.specification else "# An operator"
    if state.failure:
        yield from ("**Failed.**", fenced(state.failure))
    elif state.exported:
        yield f"**{outcome(state).capitalize()}.**"
    else:
        yield f"**Not finished:** the run has reached {state.stage.heading}."
    if state.given:
        yield "The kernel was captured from the PyTorch function in `reference.py`. No model took part."
    else:
        yield "The specification, the reference and the kernel are model-written, from this request:"
        yield fenced(state.request)
        if state.authors:
            yield from ("By:", fenced("\n".join(state.authors)))
        yield (
            "The gates check the kernel against the reference. **Nothing checks the reference against the "
            "request**: read the specification and `reference.py`."
        )
    for section in (_specification, _verification, _speed, _files, _journal):
        yield from section(state)


def _tensor(x: TensorType) -> str:
    return f"{x.name}: {x.dtype}[{', '.join(map(str, x.shape))}]"


def _specification(state: State) -> Iterator[str]:
    if not (specification := state.specification):
        return
    lines = []
    for each in specification.inputs:
        if isinstance(each, TensorInput):
            domain = f"  ~ {each.domain.model_dump_json(exclude_defaults=True)}" if each.domain else ""
            lines.append(f"{'in/out' if each.written else 'in':8}{_tensor(each)}{domain}")
        elif isinstance(each, Constant):
            lines.append(f"{'const':8}{each.name} = {each.value}")
        else:
            lines.append(f"{'in':8}{each.name}: {each.kind}, from {each.low} to {each.high}")
    lines += [f"{'out':8}{_tensor(output)}" for output in specification.outputs]
    for name, size in specification.sizes.items():
        lines.append(f"{'size':8}{name} = {size.value}{f', or any from {size.minimum}' * size.dynamic}")
    lines += [f"{'needs':8}{condition}" for condition in specification.requires]
    lines.append(f"tolerance {specification.tolerance:g}")
    yield from ("## Specification", fenced("\n".join([specification.summary, "", *lines])))


def _verification(state: State) -> Iterator[str]:
    if not (state.verdict and state.is_verified):
        return
    verdict, mutants = state.verdict, state.verdict.mutants
    drawn = ["Also passed, on cases drawn after submission:", *(f"  {spell(x)}" for x in verdict.drawn)]
    yield from ("## Verification", fenced("\n".join([verdict.report, "", *drawn])))
    yield (
        f"The same cases noticed all {mutants.faults} faults that were put in the results, and caught "
        f"{len(mutants.killed)} of {units.count(len(mutants.killed) + len(mutants.survived), 'mutant')} of "
        "the source, picked at random."
        + f" {mutants.discarded} more did not compile, or were the same program."
        * bool(mutants.discarded)
    )
    if mutants.survived:
        yield "These survived. Each means the same as the kernel, or **changes something untested**:"
        yield fenced("\n".join(mutants.survived))
    yield "The verdict is for these SHA-256 hashes. The kernel's is of `kernel.source` in `state.json`."
    yield fenced("\n".join(f"{name:14}{value}" for name, value in verdict.hashes))


def speed(state: State) -> str:
    assert state.measurement
    measurement = state.measurement
    text = f"A call takes {units.duration(measurement.seconds)} at {spell(state.spec.dynamic)}."
    if measurement.least_seconds:
        text += (
            f" The architecture's FLOPs and bytes would take {units.duration(measurement.least_seconds)} at "
            "the measured rates of float32 arithmetic and of main memory; data in a cache can beat that."
        )
    return text


def _speed(state: State) -> Iterator[str]:
    if not (state.measurement and state.is_verified):
        return
    yield from ("## Speed", speed(state))
    if (tuning := state.tuning) and not tuning.candidates:
        yield "There was no other schedule, or no time to try one: resume with a larger `--tune-seconds`."
    elif tuning:
        before, after = map(units.duration, (tuning.default_seconds, tuning.tuned_seconds))
        is_faster = tuning.tuned_seconds < tuning.default_seconds
        found = f"went from {before} to {after}" if is_faster else "kept the default"
        yield f"Tuning tried {units.count(tuning.candidates, 'other schedule')}, and {found}."
    yield fenced(
        f"{state.measurement.machine}\n\n{state.measurement.explanation}\n\n{state.measurement.profile}"
    )


def _files(state: State) -> Iterator[str]:
    if state.exported:
        yield "## Files"
        yield (
            "| File | Use |\n|---|---|\n"
            "| `kernel.py` | Import it, or give it to `tilewright explain`, `verify`, `tune` or `export` |\n"
            "| `reference.py` | What the kernel was checked against |\n"
            "| `test_kernel.py` | `pytest test_kernel.py` checks it again |\n"
            "| `tuning/` | Set `TILEWRIGHT_TUNING_DIR` to it, or copy the record to your own |\n"
            "| `export/` | The C library: `cmake -S export -B build && cmake --build build` |\n"
            "| `state.json` | Every artefact, decision and refusal |"
        )


def _journal(state: State) -> Iterator[str]:
    yield "## Journal"
    yield (
        f"{state.seconds:.0f} s of work, {units.count(state.tokens, 'token')} counted, "
        f"{units.count(state.roll_backs, 'roll-back')} and {units.count(state.rewrites, 'rewrite')}."
    )
    if state.journal:
        yield fenced("\n".join(map(event, state.journal)))
