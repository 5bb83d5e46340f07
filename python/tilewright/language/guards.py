"""The variables outside a kernel that its trace depends on. The call path checks that none was rebound."""

import dis
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from tilewright import _core

# Nobody rebinds their names, and following them would make every call slow.
_LIBRARIES = sys.stdlib_module_names | {"tilewright", "numpy", "ml_dtypes", "torch"}


class Guard(NamedTuple):
    holder: dict[str, Any] | CellType
    name: str
    value: object


def in_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def is_kernel_code(function: FunctionType) -> bool:
    """Whether the function may be written in the language: it is the user's, or one of our operators."""
    module = f"{function.__globals__.get('__name__')}."
    return module.startswith(("tilewright.ops.", "tilewright.cli.workloads.")) or not in_library(module)


@functools.lru_cache(maxsize=1024)
def _paths(_identity: int, code: CodeType) -> list[tuple[bool, list[str]]]:
    """Each `a.b.c` that the code reads, and whether `a` is global rather than a closure's.

    The identity keeps the cache from comparing equal code, which takes time exponential in its nesting.
    """
    paths: list[tuple[bool, list[str]]] = []
    path: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            path = [instruction.argval]
            paths.append((instruction.opname == "LOAD_GLOBAL", path))
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            path = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            paths += _paths(id(constant), constant)
    return paths


def _attributes(owner: object) -> dict[str, Any]:
    if isinstance(owner, ModuleType) and in_library(owner.__name__):
        return {}
    attributes = getattr(owner, "__dict__", None)
    return attributes if isinstance(attributes, dict) else {}


def reads(function: FunctionType) -> Iterator[Guard]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for is_global, (name, *attributes) in _paths(id(function.__code__), function.__code__):
        holder = function.__globals__ if is_global else cells.get(name)
        try:
            value = holder.cell_contents if isinstance(holder, CellType) else (holder or {})[name]
        except (KeyError, ValueError):  # a builtin, one of its own locals, or not yet bound
            continue
        yield Guard(holder or {}, name, value)
        for attribute in attributes:
            holder = _attributes(value)
            if attribute not in holder:
                break
            value = holder[attribute]
            yield Guard(holder, attribute, value)


def find_guards(roots: Iterable[object]) -> list[Guard]:
    """What these functions read, and the functions that they refer to, as it is bound now."""
    guards: dict[tuple[int, str], Guard] = {}
    seen: dict[int, object] = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, tuple):
            pending += item
        elif isinstance(item, functools.partial):
            pending += item.func, *item.args, *item.keywords.values()
        elif isinstance(item, MethodType):
            pending.append(item.__func__)
        elif isinstance(item, _core.Kernel):
            pending.append(item.__wrapped__)
        elif isinstance(item, FunctionType) and not in_library(item.__globals__.get("__name__")):
            pending += item.__defaults__, *(item.__kwdefaults__ or {}).values()
            for guard in reads(item):
                guards[id(guard.holder), guard.name] = guard
                pending.append(guard.value)
    return list(guards.values())
