"""The Python that the orchestrator writes itself. Only checked names, numbers and expressions go into it."""

import ast
import re
from collections.abc import Iterator, Sequence

from tilewright.agent.artefacts import Design
from tilewright.agent.domains import example_inputs
from tilewright.agent.expressions import Expression, evaluate
from tilewright.agent.specification import (
    Constant,
    Interface,
    Specification,
    TensorInput,
)
from tilewright.agent.state import State

IMPORTS = ("from typing import Annotated", "import tilewright as tw", "from tilewright import Tensor")
# Names that mean something in what is written here.
RESERVED = {"Annotated", "Tensor", "tw", "np", "ml_dtypes", "math", "rng", "seed", "example_inputs"}
RESERVED |= {"min", "max", "int", "float", "bool", "str", "tuple", "ValueError"}

_SPOKEN = {"+": "plus", "-": "minus", "*": "times", "//": "over", "%": "mod"}


def axis_word(specification: Specification, axis: Expression) -> str:
    """What an annotation calls an axis. It takes names and numbers, but no expressions."""
    text = str(axis)
    if text.isidentifier():
        return text
    if not specification.is_dynamic(axis):
        return str(evaluate(axis, specification.example))
    word = "_".join(_SPOKEN.get(token, token) for token in re.findall(r"\w+|//|[-+*%]", text))
    return word if word.isidentifier() else f"n{word}"


def kernel_head(specification: Specification, interface: Interface) -> str:
    """The decorator and the signature."""
    axes = [axis for tensor in interface.tensors for axis in tensor.shape if specification.is_dynamic(axis)]
    dynamic = " ".join(dict.fromkeys(axis_word(specification, axis) for axis in axes))
    count = len(interface.outputs)
    returned = {0: "None", 1: "Tensor"}.get(count, f"tuple[{', '.join(['Tensor'] * count)}]")
    lines = [f'@tw.jit(dynamic="{dynamic}")' if dynamic else "@tw.jit", f"def {interface.name}("]
    for index, each in enumerate(interface.inputs):
        if isinstance(each, TensorInput):
            words = " ".join(axis_word(specification, axis) for axis in each.shape)
            annotation = f'Annotated[Tensor, "{words}"]'
        elif isinstance(each, Constant):
            is_last = all(isinstance(later, Constant) for later in interface.inputs[index:])
            annotation = type(each.value).__name__ + f" = {each.value!r}" * is_last
        else:
            annotation = f"tw.{each.kind.title()}"
        lines.append(f"    {each.name}: {annotation},")
    return "\n".join([*lines, f") -> {returned}:"])


def assembled(specification: Specification, design: Design, modules: Sequence[str]) -> str:
    """One file with the modules' kernels, and the operator, which calls them in turn."""
    if design.modules[0].name == specification.name:
        return modules[0]
    imports, bodies = dict.fromkeys(IMPORTS), []
    for source in modules:
        lines = source.split("\n")
        for node in reversed(ast.parse(source).body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports[ast.unparse(node)] = None
                del lines[node.lineno - 1 : node.end_lineno]
        bodies.append("\n".join(lines).strip())
    operator = [kernel_head(specification, specification)]
    for module in design.modules:
        targets = ", ".join(output.name for output in module.outputs)
        operator.append(f"    {targets}{' = ' * bool(targets)}{module.name}({', '.join(module.inputs)})")
    if specification.outputs:
        operator.append(f"    return {', '.join(output.name for output in specification.outputs)}")
    others = sorted(imports.keys() - IMPORTS[1:], key=lambda line: ("__future__" not in line, "from" in line))
    header = "\n".join([*others, "", *IMPORTS[1:]])
    return "\n\n\n".join([header, *bodies, "\n".join(operator)]) + "\n"


_USERS_INPUTS = '''\
def example_inputs({parameters}):
    """Those of the reference."""
    import runpy
    from pathlib import Path

    reference = runpy.run_path(str(Path(__file__).with_name("reference.py")))
    return reference["example_inputs"]({arguments})
'''

_TESTS = '''\
"""Checks kernel.py against reference.py, on sizes, values, layouts and thread counts that vary."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NAME = "{name}"
TOLERANCE = {tolerance}


@pytest.mark.parametrize(("schedule", "seed"), [("default", 0), ("tuned", 1)])
def test_kernel_matches_reference(schedule, seed, tmp_path):
    command = [sys.executable, "-m", "tilewright", "verify", f"{{HERE / 'kernel.py'}}:{{NAME}}"]
    command += [f"--reference={{HERE / 'reference.py'}}:{{NAME}}"]
    command += [f"--seed={{seed}}", f"--tolerance={{TOLERANCE}}"]
    records = HERE / "tuning" if schedule == "tuned" else tmp_path
    environment = {{**os.environ, "TILEWRIGHT_TUNING_DIR": str(records)}}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
'''


def files(state: State) -> Iterator[tuple[str, str]]:
    """The workspace's Python and tuning records, as far as the run has got."""
    if state.reference:
        yield from {**state.siblings, "reference.py": state.reference.source}.items()
    if state.kernel and state.is_verified:
        if state.given and state.given.transcript:
            defaults = state.given.transcript.inputs
            inputs = _USERS_INPUTS.format(
                parameters=", ".join(f"{name}={value}" for name, value in defaults.items()),
                arguments=", ".join(f"{name}={name}" for name in defaults),
            )
        else:
            inputs = example_inputs(state.spec)
        yield "kernel.py", f"{state.kernel.source.rstrip()}\n\n\n{inputs}"
        yield "test_kernel.py", _TESTS.format(name=state.spec.name, tolerance=state.spec.tolerance)
    if state.tuning:
        yield from ((f"tuning/{name}", text) for name, text in state.tuning.records.items())
