"""From `FILE.py:NAME` to a kernel and its example, or to a reference."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from tilewright import _core, modules
from tilewright.cli.errors import CommandError
from tilewright.tools.verify.call import unpack
from tilewright.tools.verify.errors import describe


class Subject(NamedTuple):
    kernel: _core.Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: Callable[..., object]


def load_kernel(address: str, *, on_any_device: bool = False) -> Subject:
    file, module, kernel = _find(address, "kernel", lambda value: isinstance(value, _core.Kernel))
    inputs = getattr(module, "example_inputs", None)
    if not callable(inputs):
        raise CommandError(f"{file} needs a function example_inputs() that returns the kernel's arguments")
    with _users_fault(f"example_inputs() in {file} failed"):
        args, kwargs = unpack(inputs())
    with _users_fault(f"{address} cannot be called with example_inputs()"):
        (kernel._trace_dense if on_any_device else kernel._prepare)(*args, **kwargs)
    return Subject(kernel, args, kwargs, inputs)


def load_function(address: str) -> Callable[..., Any]:
    function: Callable[..., Any] = _find(address, "function", callable)[2]
    return function


def _find(address: str, kind: str, suits: Callable[[object], bool]) -> tuple[str, ModuleType, Any]:
    file, _, name = address.rpartition(":")
    if not (file and name):
        raise CommandError(f"name the {kind} as FILE.py:NAME, not as {address!r}")
    if not Path(file).is_file():
        raise CommandError(f"there is no file {file}")
    with _users_fault(f"{file} cannot be loaded"):
        module = _run(Path(file).resolve())
    found: Any = module
    try:
        for part in name.split("."):  # as in tw.ops.rms_norm
            found = getattr(found, part)
    except AttributeError:
        problem = f"{file} has no {name!r}"
    else:
        if suits(found):
            return file, module, found
        hint = ": decorate it with @tw.jit" if inspect.isfunction(found) else ""
        problem = f"{name} in {file} is not a {kind}{hint}"
    names = [key for key, value in vars(module).items() if suits(value) and _is_worth_naming(key, value)]
    raise CommandError(
        f"{problem}; " + (f"its {kind}s are {', '.join(names)}" if names else f"it has no {kind}s")
    )


def _is_worth_naming(name: str, value: object) -> bool:
    return name != "example_inputs" and not isinstance(value, type)


@functools.cache
def _run(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    return modules.from_file(path)


@contextmanager
def _users_fault(context: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise CommandError(f"{context}: {describe(error)}") from None
