"""Gate 4: the modules' references, run in turn, give what the operator's reference does."""

from collections.abc import Iterable
from typing import Any

from tilewright.agent.artefacts import Design
from tilewright.agent.errors import Refused
from tilewright.agent.expressions import evaluate, names, spell
from tilewright.agent.jobs import constants, plan, sizes
from tilewright.agent.jobs.algorithm import answer, named
from tilewright.agent.jobs.loading import Function, load_operator, load_reference
from tilewright.agent.specification import Constant, Interface, Specification
from tilewright.agent.state import State
from tilewright.language.dtypes import as_dtype
from tilewright.tools.verify.call import is_float
from tilewright.tools.verify.judge import Judge, Standard
from tilewright.tools.verify.reference import Reference
from tilewright.tools.verify.runs import argument_name, result_names


class Chain:
    """The orchestrator does the composing, so a design cannot have glue that its kernels would lack."""

    def __init__(self, specification: Specification, design: Design) -> None:
        self._specification = specification
        self.interfaces = design.interfaces(specification)
        self.references = {
            each.name: load_reference(each.reference or "", self.interfaces[each.name], f"{each.name}_ref.py")
            for each in design.modules
        }

    def run(
        self, modules: Iterable[str], arguments: tuple[Any, ...], dynamic: dict[str, int]
    ) -> dict[str, Any]:
        """Every value after those modules, by name. Each is rounded to its type, as a kernel's is."""
        values = dict(named(self._specification, arguments).values)
        for name in modules:
            interface, reference = self.interfaces[name], Reference(self.references[name], "numpy", wide=True)
            call = named(interface, tuple(values[each.name] for each in interface.inputs))
            results = answer(reference, interface, call, self._specification.example | dynamic)
            types = {x.name: as_dtype(x.dtype) for x in (*interface.tensors, *interface.outputs)}
            values |= {key: x.astype(types[key]) for key, x in results.items()}
        return values

    def inputs_of(self, module: str, inputs: Function) -> Function:
        """Draws the module's arguments as it will meet them: from the modules before it."""
        order = list(self.interfaces)

        def draw(seed: int = 0, **dynamic: int) -> tuple[Any, ...]:
            values = self.run(order[: order.index(module)], inputs(**dynamic, seed=seed), dynamic)
            return tuple(values[each.name] for each in self.interfaces[module].inputs)

        vars(draw)["__wrapped__"] = inputs  # for its signature
        return draw


def gate(state: State) -> None:
    specification, design = state.spec, state.design
    assert design
    _check_wiring(specification, design)
    function, inputs = load_operator(state)
    chain = Chain(specification, design)
    floats = [tensor.name for tensor in specification.tensors if is_float(as_dtype(tensor.dtype))]
    tolerance = specification.tolerance
    standard = Standard(Reference(function, "numpy", True), tolerance, dict.fromkeys(floats, tolerance / 2))
    for dynamic, seed in sizes.rehearsal(specification):
        arguments = inputs(**dynamic, seed=seed)
        try:
            values = chain.run(chain.interfaces, arguments, dynamic)
        except Refused as refusal:
            raise Refused(f"at {spell(dynamic)}, with seed {seed}: {refusal}") from None
        results = [values[output.name] for output in specification.outputs]
        outputs = dict(zip(result_names(len(results)), results, strict=True))
        outputs |= {argument_name(name): values[name] for name in specification.written}
        judge = Judge(standard, named(specification, arguments))
        if (objection := judge.objection(outputs)) or not judge.is_conclusive:
            raise Refused(
                f"at {spell(dynamic)}, the modules together do not equal the reference: "
                + (objection or "rounding between them moves most of a result past the tolerance")
            )
    _check_constants(specification, design)


def _check_constants(specification: Specification, design: Design) -> None:
    """They are at the specification's values above, where a design that hard-codes one is right."""
    taken = {name for module in design.modules for name in module.inputs}
    for each in specification.inputs:
        if isinstance(each, Constant) and each.name not in taken:
            raise Refused(f"no module takes the constant {each.name}")
    for module, interface in zip(design.modules, design.interfaces(specification).values(), strict=True):
        constants.check_read(module.reference or "", interface)


def _check_wiring(specification: Specification, design: Design) -> None:
    made = [output for module in design.modules for output in module.outputs]
    ours = [*(module.name for module in design.modules), *(output.name for output in made)]
    plan.check_names(ours)
    taken = [specification.name, *(each.name for each in specification.inputs), *ours]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise Refused(f"the name {twice[0]!r} is used twice, among the operator, the modules and the values")
    known = {each.name for each in specification.inputs}
    for module in design.modules:
        if module.reference is None:
            raise Refused(f"{module.name} needs a reference, since it is not the only module")
        if unknown := [name for name in module.inputs if name not in known]:
            raise Refused(
                f"{module.name} takes {unknown[0]}, which is no input, nor an earlier module's output"
            )
        if wrong := set(module.writes) - (set(module.inputs) & set(specification.written)):
            raise Refused(f"{module.name} writes {min(wrong)}, which is not a written input that it takes")
        known |= {output.name for output in module.outputs}
    for output in specification.outputs:
        if output not in made:
            raise Refused(f"no module gives the output {output.name}: {output.dtype} {output.shape}")
    used = {name for module in design.modules for name in module.inputs}
    for output in made:
        if output.name not in used and output not in specification.outputs:
            raise Refused(f"nothing uses {output.name}")
    for interface in design.interfaces(specification).values():
        _check_interface(specification, interface)


def _check_interface(specification: Specification, interface: Interface) -> None:
    if not (interface.outputs or interface.written):
        raise Refused(f"{interface.name} must have an output, or write to an input")
    given = {name for tensor in interface.tensors for axis in tensor.shape for name in names(axis)}
    for axis in (axis for output in interface.outputs for axis in output.shape):
        evaluate(axis, specification.example)
        if unknown := names(axis) & specification.dynamic.keys() - given:
            raise Refused(f"{interface.name} cannot know {min(unknown)}: no input of its own has that size")
    plan.check_shapes(specification, interface)
