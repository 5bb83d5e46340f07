"""Gates 5 and 6: `verify`, read strictly, and other constants; at gate 6, drawn sizes and mutants too."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, cycle, islice

from tilewright import _core
from tilewright.agent import sources
from tilewright.agent.errors import Refused
from tilewright.agent.expressions import spell
from tilewright.agent.jobs import constants, mutants, sizes
from tilewright.agent.jobs.design import Chain
from tilewright.agent.jobs.loading import Function, lay_out, load_kernel, load_operator
from tilewright.agent.specification import Constant, Interface, IntInput, TensorInput
from tilewright.agent.state import State, Verdict
from tilewright.tools.arrays import is_torch
from tilewright.tools.verify import check, nudges
from tilewright.tools.verify.call import Call, unpack
from tilewright.tools.verify.draws import Draw, Drawer
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.integers import Undrawable
from tilewright.tools.verify.judge import Standard
from tilewright.tools.verify.reference import adapt
from tilewright.tools.verify.trial import Finding, Status, trial

_DRAWN_CASES, _MOST_DRAWS = 4, 40


@dataclass
class Subject:
    """A kernel with the interface that was asked for, and what it is held to."""

    state: State
    example: Example
    reference: Function
    inputs: Function


def module(state: State, source: str, seed: int) -> str:
    assert state.design
    interface = state.design.interfaces(state.spec)[state.module]
    reference, inputs = load_operator(state)
    if len(state.design.modules) > 1:
        modules = Chain(state.spec, state.design)
        reference, inputs = modules.references[interface.name], modules.inputs_of(interface.name, inputs)
    subject = _subject(state, interface, source, reference, inputs)
    return "\n".join([_verify(subject, seed), *_pass_other_constants(subject, interface, seed)])


def operator(state: State, source: str, seed: int) -> Verdict:
    subject = _subject(state, state.spec, source, *load_operator(state))
    report = _verify(subject, seed)
    standard = _standard(subject)
    least = _pass_least_sizes(subject, standard, seed)
    cases = _pass_drawn_cases(subject, standard, seed)
    others = _pass_other_constants(subject, state.spec, seed)
    return Verdict(
        hashes=state.hashes(source),
        program=subject.example.prepared.program.fingerprint(),
        seed=seed,
        report="\n".join([report, *(f"Also passed at the least sizes: {spell(x)}" for x in least), *others]),
        drawn=[dict(subject.example.sizes_of(call)) for call in cases],
        mutants=mutants.must_fail(source, state, subject.example, standard, cases, seed),
    )


def tuned(state: State, records: dict[str, str], seed: int) -> None:
    """A record applies only near the sizes that it was tuned at, which the first drawn case is."""
    assert state.kernel
    lay_out({f"tuning/{name}": text for name, text in records.items()})
    subject = _subject(state, state.spec, state.kernel.source, *load_operator(state))
    if not subject.example.prepared.plan().tuned:
        raise Refused("the tuning record does not apply to the kernel")
    standard = _standard(subject)
    finding = trial(subject.example, standard, subject.example.call, all_layouts=False)
    _require_evidence(finding)
    _pass_drawn_cases(subject, standard, seed)


def _subject(
    state: State, interface: Interface, source: str, reference: Function, inputs: Function
) -> Subject:
    kernel = load_kernel(source, interface)
    example = Example(kernel, Call.of(kernel, *unpack(inputs())))
    if sorted(example.prepared.written) != sorted(interface.written):
        raise Refused(
            f"the kernel writes to {', '.join(example.prepared.written) or 'no input'}, and must write to "
            f"{', '.join(interface.written) or 'none: work on a copy'}"
        )
    made = [(dtype.name, tuple(shape)) for dtype, shape in example.prepared.results]
    wanted = [(output.dtype, output.shape_at(state.spec.example)) for output in interface.outputs]
    if made != wanted:
        raise Refused(f"at {spell(state.spec.dynamic)} the kernel returns {made}, and must return {wanted}")
    if not state.given and (mistake := _mistake_in_head(state, interface, example)):
        raise Refused(f"{mistake}. It must start:\n{sources.kernel_head(state.spec, interface)}")
    return Subject(state, example, reference, inputs)


def _mistake_in_head(state: State, interface: Interface, example: Example) -> str:
    """What is compiled in would be compiled again for each value, and fixed in the export."""
    declared = inspect.signature(example.kernel).parameters
    for each in interface.inputs:
        default = declared[each.name].default
        if isinstance(each, Constant) and default not in (inspect.Parameter.empty, each.value):
            return f"the kernel gives {each.name} the default {default!r}, not {each.value!r}"
        if isinstance(each, TensorInput):
            for axis, word in zip(each.shape, example.axes[each.name], strict=True):
                if state.spec.is_dynamic(axis) and word != sources.axis_word(state.spec, axis):
                    return (
                        f"the kernel does not declare the axis {axis} of {each.name} as dynamic, by its name"
                    )
        else:
            kind = "any" if isinstance(each, Constant) else "Int" if isinstance(each, IntInput) else "Float"
            if example.kinds[each.name] != kind:
                return f"the kernel has the wrong annotation for {each.name}"
    return ""


def _verify(subject: Subject, seed: int) -> str:
    kernel, tolerance = subject.example.kernel, subject.state.spec.tolerance
    verdict = check(kernel, subject.reference, (), {}, seed=seed, tolerance=tolerance, inputs=subject.inputs)
    if not verdict:
        raise Refused(str(verdict))
    for record in verdict._records:
        if _is_evasion(record.finding, guessed=bool(record.guessed)):
            raise Refused(f"Case: {record}\n  {record.finding.message}")
    _require_evidence(verdict._records[0].finding)
    return str(verdict)


def _is_evasion(finding: Finding, *, guessed: bool) -> bool:
    """`verify` gives a kernel that will not run the benefit of the doubt. On valid inputs it has none."""
    return (finding.status == Status.REFUSED and not guessed) or finding.message.startswith(
        "the kernel runs out of memory"
    )


def _require_evidence(finding: Finding) -> None:
    """The example is what is timed, so it cannot be among the cases that were skipped."""
    if finding.status != Status.PASSED or not finding.elements:
        raise Refused(f"the kernel was not seen to be right on the example: {finding.message}")


def _standard(subject: Subject) -> Standard:
    example, tolerance = subject.example, subject.state.spec.tolerance
    args, kwargs = unpack(subject.inputs())
    reference, _ = adapt(subject.reference, example.call, any(map(is_torch, (*args, *kwargs.values()))))
    return Standard(reference, tolerance, nudges.steps(example, reference.wide, tolerance))


def _draws(subject: Subject, seed: int) -> Iterator[Draw]:
    specification, kernel = subject.state.spec, subject.example.kernel
    near, any_size = sizes.drawn(specification, seed, near=True), sizes.drawn(specification, seed)
    for iteration, dynamic in enumerate(islice(chain(islice(near, 1), cycle(any_size)), _MOST_DRAWS)):
        if not subject.state.given:
            yield _draw_declared(kernel, subject.inputs, dynamic, seed + iteration)
            continue
        drawer = Drawer(subject.example, subject.inputs, seed + iteration)
        try:
            yield drawer.draw({name: dynamic[name] for name in drawer.sizes}, cautious=True)
        except Undrawable:
            continue


def _draw_declared(kernel: _core.Kernel, inputs: Function, dynamic: dict[str, int], seed: int) -> Draw:
    return Draw(Call.of(kernel, *unpack(inputs(**dynamic, seed=seed))))


def _try(subject: Subject, standard: Standard, draw: Draw, case: str) -> Finding:
    finding = trial(subject.example, standard, draw.call, all_layouts=False)
    if finding.status == Status.FAILED or _is_evasion(finding, guessed=bool(draw.guessed)):
        at = spell(subject.example.sizes_of(draw.call))
        raise Refused(f"Case: {case} ({at}), {finding.run}\n  {finding.message}")
    return finding


def _pass_least_sizes(subject: Subject, standard: Standard, seed: int) -> list[dict[str, int]]:
    """`verify` tries 0 and 1, which says nothing of a size that starts higher."""
    specification, passed = subject.state.spec, []
    if any(specification.sizes[name].minimum > 1 for name in specification.dynamic):
        for dynamic in sizes.edges(specification):
            draw = _draw_declared(subject.example.kernel, subject.inputs, dynamic, seed)
            if _try(subject, standard, draw, "the least sizes").status == Status.PASSED:
                passed.append(dynamic)
    return passed


def _pass_other_constants(subject: Subject, interface: Interface, seed: int) -> list[str]:
    state = subject.state
    assert state.reference
    if not any(isinstance(each, Constant) for each in interface.inputs):
        return []
    source = None if state.given else state.reference.source
    return constants.vary(subject.example, _standard(subject), interface, source, seed)


def _pass_drawn_cases(subject: Subject, standard: Standard, seed: int) -> list[Call]:
    """`verify`'s own sizes are in its manual, so a kernel could be written for just those."""
    passed, reason = [], "no other sizes could be drawn"
    for draw in _draws(subject, seed):
        finding = _try(subject, standard, draw, "drawn after submission")
        if finding.status == Status.PASSED and finding.elements:
            passed.append(draw.call)
        else:
            at = spell(subject.example.sizes_of(draw.call))
            reason = f"at {at}, {finding.message or 'there is nothing to compare'}"
        if len(passed) == _DRAWN_CASES:
            return passed
    raise Refused(f"only {len(passed)} drawn cases could be compared, and {_DRAWN_CASES} must be: {reason}")
