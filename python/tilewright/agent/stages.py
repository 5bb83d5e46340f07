"""The seven stages: who is asked for what, and the gate that it goes through.

A gate raises Refused, or else puts the artefact in the state and says what it found.
"""

import ast
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilewright.agent import sources
from tilewright.agent.artefacts import Architecture, Design, Rewrite, Source
from tilewright.agent.errors import Refused
from tilewright.agent.expressions import evaluate
from tilewright.agent.sandbox import QUICK, SLOW, Sandbox
from tilewright.agent.screen import LANGUAGE, METHODS, suggestion
from tilewright.agent.specification import Artefact, Specification
from tilewright.agent.state import Stage, State, Verdict
from tilewright.tools import units

GAIN = 1.05  # that a rewrite must show, twice
_SYNTAX = (
    "+ - * / // % ** @ & | ^ ~ << >> < <= > >= == != += -= *= /= indexing slicing for while if assert range"
)
OPERATIONS = LANGUAGE | METHODS | set(_SYNTAX.split())


def fresh_seed() -> int:
    """Drawn once the artefact is in, and from nothing that its author can see."""
    return secrets.randbelow(2**31)


@contextmanager
def _on_trial(state: State, field: str, artefact: Artefact) -> Iterator[None]:
    setattr(state, field, artefact)
    try:
        yield
    except BaseException:
        setattr(state, field, None)
        raise


def _plan(state: State, specification: Specification, sandbox: Sandbox) -> str:
    with _on_trial(state, "specification", specification):
        sandbox.run("plan.gate", QUICK)
    return "Inputs can be drawn from the specification."


def _algorithm(state: State, reference: Source, sandbox: Sandbox) -> str:
    finding: str = sandbox.run("algorithm.gate", QUICK, source=reference.source)
    state.reference = reference
    state.frozen = state.hashes()
    return finding


def _architecture(state: State, architecture: Architecture, _: Sandbox) -> str:
    used = {name.removeprefix("tw.").strip(".()") for step in architecture.steps for name in step.operations}
    if unknown := sorted(used - OPERATIONS):
        raise Refused("\n".join(f"there is no operation {x!r}{suggestion(x, OPERATIONS)}" for x in unknown))
    try:
        flops, traffic = (evaluate(x, state.spec.example) for x in (architecture.flops, architecture.bytes))
    except ValueError as error:
        raise Refused(str(error)) from None
    if not (0 <= flops < 2**63 and 0 <= traffic < 2**63):
        raise Refused(f"at the sizes' values, {flops} FLOPs and {traffic} bytes cannot be right")
    state.architecture = architecture
    return f"Its operations exist. A call needs {units.operations(flops)} and {units.size(traffic)}."


def _design(state: State, design: Design, sandbox: Sandbox) -> str:
    if len(design.modules) == 1:
        state.design = Design.whole(state.spec).model_copy(update={"notes": design.notes})
        return "The one module is the operator, with its name, its interface and its reference."
    with _on_trial(state, "design", design):
        sandbox.run("design.gate", QUICK)
    return f"The {len(design.modules)} modules, composed, equal the reference."


def _definitions(source: str) -> dict[str, str]:
    """What a file binds at its top level, and the statement that does so."""
    bound = {}
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef):
            bound[statement.name] = ast.dump(statement)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            names = [n for n in ast.walk(statement) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
            bound |= {name.id: ast.dump(statement) for name in names}
    return bound


def _construction(state: State, kernel: Source, sandbox: Sandbox) -> str:
    report: str = sandbox.run("verification.module", SLOW, source=kernel.source, seed=fresh_seed())
    ours = _definitions(kernel.source)
    for module, other in state.modules.items():
        for name, statement in _definitions(other.source).items():
            if ours.get(name, statement) != statement:
                raise Refused(
                    f"it is right, but it will share a file with {module}, which has another {name}"
                )
    state.modules[state.module] = kernel
    return report


def assembly(state: State) -> Source:
    """The first candidate for stage 6, which takes no model."""
    assert state.design
    modules = [state.modules[module.name].source for module in state.design.modules]
    return Source(source=sources.assembled(state.spec, state.design, modules))


def _verdict(source: str, sandbox: Sandbox) -> Verdict:
    return Verdict.model_validate(
        sandbox.run("verification.operator", SLOW, source=source, seed=fresh_seed())
    )


def _verification(state: State, kernel: Source, sandbox: Sandbox) -> str:
    verdict = _verdict(kernel.source, sandbox)
    state.adopt(kernel, verdict)
    mutants = verdict.mutants
    found = (
        f"It passes verify, and {len(verdict.drawn)} cases drawn after submission. "
        f"Mutants: {len(mutants.killed)} killed, {len(mutants.survived)} surviving."
    )
    if mutants.survived:
        found += "\nThat is no failure. Each means the same as the kernel, or changes something untested:"
    return "\n  ".join([found, *mutants.survived])


def _optimisation(state: State, rewrite: Rewrite, sandbox: Sandbox) -> str:
    assert state.verdict
    if not (rewrite.source and rewrite.source.strip()):
        state.rewritten = True
        return "No more rewrites."
    verdict = _verdict(rewrite.source, sandbox)
    if verdict.program == state.verdict.program:
        raise Refused("it traces to the same program as the kernel does")
    ratios = sandbox.run("speed.race", SLOW, source=rewrite.source, seed=fresh_seed())
    speedups = [1 / ratio for ratio in ratios]
    measured = f"{' and '.join(map(units.speedup, speedups))} as fast as the kernel, in two interleaved runs"
    if min(speedups) < GAIN:
        raise Refused(f"it is right, but {measured}, and must reach {GAIN}x in both")
    state.adopt(Source(source=rewrite.source, notes=rewrite.notes), verdict)
    return f"It is verified, and {measured}, so it is kept."


class Definition(NamedTuple):
    role: str
    artefact: type[Artefact]
    gate: Callable[[State, Any, Sandbox], str]


STAGES = {
    Stage.PLAN: Definition("planner", Specification, _plan),
    Stage.ALGORITHM: Definition("mathematician", Source, _algorithm),
    Stage.ARCHITECTURE: Definition("architect", Architecture, _architecture),
    Stage.DESIGN: Definition("designer", Design, _design),
    Stage.CONSTRUCTION: Definition("coder", Source, _construction),
    Stage.VERIFICATION: Definition("integrator", Source, _verification),
    Stage.OPTIMISATION: Definition("optimiser", Rewrite, _optimisation),
}


def role(state: State) -> str:
    """In construction, the debugger takes over from the coder once the verifier has objected."""
    return "debugger" if state.stage == Stage.CONSTRUCTION and state.attempts else STAGES[state.stage].role
