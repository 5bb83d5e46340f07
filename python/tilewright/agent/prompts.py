"""What the present role is told: its part, from roles/, and as much of the state as that needs."""

import json
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from tilewright.agent import lessons, report, sources, stages
from tilewright.agent.artefacts import Design
from tilewright.agent.report import fenced
from tilewright.agent.specification import Model
from tilewright.agent.state import Stage, State

NEEDS_GUIDE = {Stage.ARCHITECTURE, Stage.CONSTRUCTION, Stage.VERIFICATION, Stage.OPTIMISATION}
_MOST_REMEMBERED, _LONGEST_MEMORY = 12, 300


def _text(*path: str) -> str:
    return files("tilewright.agent").joinpath(*path).read_text("utf-8").strip()


def guide() -> str:
    return _text("language.md")


def schema(state: State) -> str:
    def untitled(node: Any) -> Any:
        """Titles repeat the names, at a price in tokens."""
        if isinstance(node, dict):
            return {
                key: untitled(item) for key, item in node.items() if key not in ("title", "discriminator")
            }
        return list(map(untitled, node)) if isinstance(node, list) else node

    return json.dumps(
        untitled(stages.STAGES[state.stage].artefact.model_json_schema()), separators=(",", ":")
    )


def task(state: State) -> str:
    return "\n\n".join(_sections(state))


def _json(model: Model) -> str:
    return fenced(model.model_dump_json(exclude_defaults=True, exclude={"notes"}), "json")


def _sections(state: State) -> Iterator[str]:
    stage, role = state.stage, stages.role(state)
    yield f"# Stage {stage.number} of {len(Stage)}, {stage}: you are the {role}"
    yield _text("roles", f"{role}.md")
    if stage in (Stage.ALGORITHM, Stage.DESIGN):
        yield _text("roles", "references.md")
    if stage.number >= Stage.CONSTRUCTION.number:
        yield _text("roles", "kernels.md")
    yield from ("## The request", fenced(state.request))
    yield from _artefacts(state)
    yield from _memory(state)
    yield from _last_attempt(state)


def _artefacts(state: State) -> Iterator[str]:
    stage = state.stage
    if state.specification:
        yield from ("## The specification", _json(state.spec))
    if stage == Stage.ALGORITHM:
        yield f"Define `{state.spec.name}({', '.join(each.name for each in state.spec.inputs)})`."
    if state.reference:
        yield from ("## The operator's reference", fenced(state.reference.source, "python"))
    if stage == Stage.ARCHITECTURE:
        yield from ("## The operations that exist", " ".join(sorted(stages.OPERATIONS)))
    if state.architecture:
        yield from ("## The architecture", _json(state.architecture))
    if stage == Stage.DESIGN:
        yield from ("## The design with one module", _json(Design.whole(state.spec)))
    if stage == Stage.CONSTRUCTION:
        yield from _module(state)
    if stage == Stage.VERIFICATION and not state.journal[-1].artefact:
        yield from ("## The modules, put together", fenced(stages.assembly(state).source, "python"))
    if stage == Stage.OPTIMISATION and state.kernel and state.measurement:
        yield from ("## The kernel, which is verified", fenced(state.kernel.source, "python"))
        yield from (report.speed(state), "## explain", fenced(state.measurement.explanation))
        yield from ("## profile", fenced(state.measurement.profile))


def _module(state: State) -> Iterator[str]:
    assert state.design
    (module,) = (each for each in state.design.modules if each.name == state.module)
    head = sources.kernel_head(state.spec, state.design.interfaces(state.spec)[module.name])
    yield f"## The module to write: {module.name}"
    if module.reference:
        yield from ("It must equal this reference of its own:", fenced(module.reference, "python"))
    returned = ", ".join(f"{x.name}: {x.dtype} {x.shape}" for x in module.outputs) or "nothing"
    yield f"It returns {returned}; and writes to {', '.join(module.writes) or 'no input'}. Start it so:"
    yield fenced("\n".join([*sources.IMPORTS, "", "", head]), "python")


def _memory(state: State) -> Iterator[str]:
    def short(text: str) -> str:
        return " ".join(text.split())[:_LONGEST_MEMORY]

    earlier = state.journal[:-1] if state.attempts else state.journal
    events = [
        f"{report.headline(entry)}. {short(entry.finding) * (not entry.passed)} {short(entry.notes)}".strip()
        for entry in earlier
        if entry.notes or not entry.passed
    ]
    if events:
        yield from ("## Decisions and failures so far", fenced("\n".join(events[-_MOST_REMEMBERED:])))
    if learnt := lessons.recall(state.stage):
        yield "## Lessons from earlier operators\n\nModels wrote the cures, which are hints and no more."
        yield fenced("\n".join(f"Refused: {each.refusal}\nCure: {each.cure}" for each in learnt))


def _last_attempt(state: State) -> Iterator[str]:
    if state.attempts:
        last = state.journal[-1]
        yield from ("## The last attempt was refused", fenced(last.finding))
        # One that did not even fit its schema has left nothing, but the one before it may have.
        for entry in reversed(state.journal[-state.attempts :]):
            if artefact := entry.artefact:
                source = artefact.get("source")
                yield "The last that reached the gate was:"
                yield fenced(source, "python") if source else fenced(json.dumps(artefact), "json")
                break
    if state.stage == Stage.OPTIMISATION:
        yield f"Rewrites left: {state.limits.rewrites - state.rewrites}."
    else:
        yield f"Attempts left: {state.limits.attempts - state.attempts}."
