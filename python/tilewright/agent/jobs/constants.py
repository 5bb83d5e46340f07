"""A constant is a parameter, so the kernel must be right at other values than the specification's.

Nothing says which values are valid, so few are tried, and the mildest first: those at which the example's
results would be wrong, as a kernel's are that ignores the constant. Smaller ones come before larger, which
may overflow the type of a result.
"""

import ast
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright import _core
from tilewright.agent.errors import Refused
from tilewright.agent.specification import Constant, Interface
from tilewright.tools.verify import runs
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.judge import Judge, Standard
from tilewright.tools.verify.memory import Layout, bits
from tilewright.tools.verify.reference import Rejected
from tilewright.tools.verify.runs import Outcome, Run

_ENOUGH = 2


def check_read(source: str, interface: Interface) -> None:
    """A reference that ignores a constant would let the kernel do so."""
    read = {
        node.id
        for function in ast.parse(source).body
        if isinstance(function, ast.FunctionDef) and function.name == interface.name
        for node in ast.walk(function)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    for each in interface.inputs:
        if isinstance(each, Constant) and each.name not in read:
            raise Refused(f"{interface.name} ignores the constant {each.name}: use it, or assert its value")


def vary(
    example: Example, standard: Standard, interface: Interface, reference: str | None, seed: int
) -> list[str]:
    """A line of the report for each constant. `reference` is a model's source, and None for a capture."""
    defaults = {parameter.name: parameter.default for parameter in example.kernel._tracer.parameters}
    values = defaults | dict(example.call.values)
    names = [each.name for each in interface.inputs if isinstance(each, Constant)]
    names = [name for name in names if type(values[name]) in (bool, int, float, str)]
    trials = _Trials(example, standard, may_be_fixed=reference is None)
    with np.errstate(all="ignore"):
        return [trials.of(x, _others(values[x], reference or "", random.Random(seed))) for x in names]


def _others(value: Any, reference: str, rng: random.Random) -> list[list[Any]]:
    """In groups, of which a later one is needed only if the earlier ones show nothing."""
    if isinstance(value, bool):
        return [[not value]]
    if isinstance(value, str):
        return [[word for word in dict.fromkeys([*_choices(reference), "other"]) if word != value]]
    size, sign = abs(value), -1 if value < 0 else 1
    groups: list[list[Any]]
    if isinstance(value, int):
        groups = [[size // 2, size - 1, size // 16, 1], [2 * size, size + 1, 16 * size]]
    else:
        mild = rng.uniform(0.6, 0.8)
        factors = [mild, mild**2, mild / 10, mild / 1000]
        near = [size * factor for factor in factors], [size / factor for factor in factors]
        # An epsilon, or a bound, may start to matter only far from its value.
        far = [mild / 1000, mild, 1000 * mild]
        groups = [[float(f"{x:.3g}") for x in group] for group in (*near, far)]
    return [[sign * x for x in dict.fromkeys(group) if 0 < x < math.inf and x != size] for group in groups]


def _choices(source: str) -> Iterator[str]:
    """The strings that the source compares something with, or looks up."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.Dict):
            strings = (x.value for x in ast.walk(node) if isinstance(x, ast.Constant))
            yield from (x for x in strings if isinstance(x, str))


class _Trials:
    def __init__(self, example: Example, standard: Standard, may_be_fixed: bool) -> None:
        self._example, self._standard, self._may_be_fixed = example, standard, may_be_fixed
        self._usual = self._run(example.call).outputs
        self._usual_specials = self._specials(example.call)

    def of(self, name: str, groups: list[list[Any]]) -> str:
        refusal, invalid, has_valid = "", [], False
        for group in groups:
            passed = []
            for value in group:
                call, case = self._example.call.replacing({name: value}), f"{name} = {value!r}"
                try:
                    is_valid = self._specials(call) <= self._usual_specials
                except Rejected:
                    invalid.append(call)
                    continue
                has_valid |= is_valid
                if not (is_valid and (judge := Judge(self._standard, call)).objection(self._usual)):
                    continue
                judge.forget()
                outcome = self._run(call)
                if outcome.refusal:
                    refusal = refusal or f"Case: {case}\n  the kernel alone refuses it: {outcome.refusal}"
                elif objection := outcome.damage or judge.objection(outcome.outputs):
                    raise Refused(f"Case: the example, with {case}\n  {objection}\n{_advice(name)}")
                elif judge.is_conclusive:
                    passed.append(repr(value))
                if len(passed) == _ENOUGH:
                    break
            if passed:
                return f"Also passed with {name} = {', '.join(passed)}."
        if refusal and not self._may_be_fixed:
            raise Refused(f"{refusal}\n{_advice(name)}")
        if refusal:
            return f"The kernel refuses the other values of {name} that were tried."
        if has_valid or not invalid:
            return f"No other value of {name} that was tried changes the reference's results."
        if not self._may_be_fixed and all(map(self._changes_nothing, invalid)):
            raise Refused(f"the reference takes no other {name}, and the kernel ignores it: assert its value")
        return f"The reference refuses the other values of {name} that were tried."

    def _specials(self, call: Call) -> int:
        """A value that gives more infinities or NaN was hardly meant."""
        answer = self._standard.reference(call)
        return sum(int((~np.isfinite(x)).sum()) for x in (*answer.returned, *answer.arguments.values()))

    def _changes_nothing(self, call: Call) -> bool:
        outputs = self._run(call).outputs
        return outputs.keys() == self._usual.keys() and all(
            np.array_equal(bits(x), bits(self._usual[name])) for name, x in outputs.items()
        )

    def _run(self, call: Call) -> Outcome:
        run = Run(Layout.GIVEN, _core.get_num_threads())
        try:
            return runs.compiled(self._example, call, [run])[run]
        except Exception as error:  # from the kernel's own Python, which is traced again
            return Outcome(refusal=error)


def _advice(name: str) -> str:
    return (
        f"{name} is a parameter: the kernel must follow the reference at other values, and not hard-code it."
    )
