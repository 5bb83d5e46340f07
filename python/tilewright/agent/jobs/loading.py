"""From the texts in the state to functions. Nothing is read from the workspace, where files can be edited."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from tilewright import _core, modules
from tilewright.agent import domains
from tilewright.agent.errors import Refused
from tilewright.agent.screen import KERNEL, REFERENCE, screen
from tilewright.agent.specification import Interface
from tilewright.agent.state import State

Function: TypeAlias = Callable[..., Any]


def lay_out(files: Mapping[str, str]) -> None:
    for name, text in files.items():
        if not Path(name).resolve().is_relative_to(Path.cwd()):
            raise Refused(f"{name} is outside the workspace")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def load(source: str, file: str) -> dict[str, Any]:
    """From a real file, which the tracer reads. Its path is relative, since that goes into generated code."""
    lay_out({file: source})
    return vars(modules.from_file(Path(file)))


def _check_parameters(function: Function, interface: Interface) -> None:
    wanted = [each.name for each in interface.inputs]
    if (taken := list(inspect.signature(function).parameters)) != wanted:
        raise Refused(f"{interface.name} must take ({', '.join(wanted)}), not ({', '.join(taken)})")


def load_kernel(source: str, interface: Interface, file: str = "kernel.py") -> _core.Kernel:
    screen(source, KERNEL, file)
    kernel = load(source, file).get(interface.name)
    if not isinstance(kernel, _core.Kernel) or kernel._tracer.name != interface.name:
        raise Refused(f"{file} must define {interface.name} itself as a kernel, decorated with tw.jit")
    _check_parameters(kernel, interface)
    return kernel


def load_reference(source: str, interface: Interface, file: str = "reference.py") -> Function:
    screen(source, REFERENCE, file)
    if not inspect.isfunction(function := load(source, file).get(interface.name)):
        raise Refused(f"{file} must define a function {interface.name}")
    _check_parameters(function, interface)
    return function


def load_inputs(state: State) -> Function:
    function: Function = load(domains.example_inputs(state.spec), "inputs.py")["example_inputs"]
    return function


def load_operator(state: State, source: str | None = None) -> tuple[Function, Function]:
    """The reference, by default the frozen one, and the function that makes its arguments."""
    if source is None:
        assert state.reference
        source = state.reference.source
    if not state.given:
        return load_reference(source, state.spec), load_inputs(state)
    lay_out(state.siblings)
    sys.path.insert(0, str(Path.cwd()))
    scope = load(source, "reference.py")  # the user's own, and so not screened
    return scope[state.spec.name], scope["example_inputs"]
