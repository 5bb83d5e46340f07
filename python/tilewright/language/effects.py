"""Notices changes to Python's objects. A run-time block is only traced, so it must make none."""

import collections
import dis
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tilewright import _core
from tilewright.language.bind import BoundKernel
from tilewright.language.libraries import in_library, is_kernel_code

_ABSENT = object()
_ATOMS = (int, float, str, bytes, type(None), CodeType)
_SEQUENCES = (list, collections.deque, bytearray)


def cell_value(cell: CellType, default: object) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def _names(code: CodeType) -> frozenset[str]:
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(code.co_names).union(*inner)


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


def _named(function: FunctionType) -> Iterator[object]:
    """The objects that its code names, in a module's attributes too."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for is_global, (name, *attributes) in _paths(id(function.__code__), function.__code__):
        if not is_global and name not in cells:
            continue
        item = function.__globals__.get(name) if is_global else cell_value(cells[name], None)
        yield item
        for attribute in attributes:
            holder = getattr(item, "__dict__", None)
            if not isinstance(holder, dict) or (isinstance(item, ModuleType) and in_library(item.__name__)):
                break
            item = holder.get(attribute)
            yield item


class _Place:
    """Somewhere that holds objects. What it held at first can be compared, and put back."""

    def __init__(self, description: str, holder: Any, keys: Iterable[str] | None = None) -> None:
        self.description = description
        self._holder = holder
        self._keys = None if keys is None else list(keys)
        self.contents = self._read()

    def _read(self) -> list[Any]:
        holder = dict(vars(self._holder)) if isinstance(self._holder, type) else self._holder
        if isinstance(holder, CellType):
            return [cell_value(holder, _ABSENT)]
        if isinstance(holder, dict):
            if self._keys is None:
                return list(itertools.chain.from_iterable(holder.items()))
            return [holder.get(key, _ABSENT) for key in self._keys]
        if self._keys is not None:
            return [getattr(holder, key, _ABSENT) for key in self._keys]
        return list(holder)

    def changed(self) -> bool:
        now = self._read()
        return len(now) != len(self.contents) or any(map(operator.is_not, now, self.contents))

    def restore(self) -> None:
        holder, old = self._holder, self.contents
        if isinstance(holder, CellType):
            holder.cell_contents = old[0]
            if old[0] is _ABSENT:
                del holder.cell_contents
        elif self._keys is not None:
            assign, delete = (
                (operator.setitem, operator.delitem) if isinstance(holder, dict) else (setattr, delattr)
            )
            for key, before, now in zip(self._keys, old, self._read(), strict=True):
                if before is not now:
                    delete(holder, key) if before is _ABSENT else assign(holder, key, before)
        else:
            holder.clear()
            if isinstance(holder, dict):
                dict.update(holder, zip(old[::2], old[1::2], strict=True))
            else:
                holder.update(old) if isinstance(holder, set) else holder.extend(old)


class _Opaque(NamedTuple):
    """An iterator or an array. A change shows in a summary, and cannot be undone."""

    holder: Any
    summary: object


def _summary(holder: Any) -> object:
    if isinstance(holder, np.ndarray):
        return holder.tobytes()
    if isinstance(holder, GeneratorType):
        frame = holder.gi_frame
        return frame and (frame.f_lasti, [*map(id, frame.f_locals.values())])
    return repr(holder) if isinstance(holder, itertools.count) else operator.length_hint(holder)


class Snapshot:
    """The state of all that some functions can reach, apart from the given cells and libraries' insides."""

    def __init__(self, functions: Iterable[object], ignored: Iterable[CellType]) -> None:
        self._places: list[_Place] = []
        self._opaque: list[_Opaque] = []
        self._cells = set(map(id, ignored))
        self._seen: dict[int, object] = {}
        pending = list(functions)
        while pending:
            item = pending.pop()
            if not isinstance(item, _ATOMS) and id(item) not in self._seen:
                self._seen[id(item)] = item
                pending += self._visit(item)

    def _watch(self, description: str, holder: object, keys: Iterable[str] | None = None) -> list[Any]:
        self._places.append(_Place(description, holder, keys))
        return self._places[-1].contents

    def _visit(self, item: Any) -> Iterator[object]:
        kind = type(item)
        if isinstance(item, FunctionType):
            yield from self._visit_function(item)
        elif isinstance(item, ModuleType):
            if not in_library(item.__name__):
                self._watch(f"an attribute of the module {item.__name__}", vars(item))
        elif isinstance(item, type):
            if not in_library(item.__module__):
                yield from self._watch(f"an attribute of the class {item.__name__}", item, vars(item))
                yield from item.__bases__
        elif isinstance(item, MethodType | BuiltinMethodType):
            yield from (item.__self__, getattr(item, "__func__", None))
        elif isinstance(item, functools.partial):
            yield from (item.func, item.args, item.keywords)
        elif isinstance(item, _core.Kernel):
            yield item.__wrapped__
        elif isinstance(item, BoundKernel):
            yield from (item.kernel, *item.constants)
        elif isinstance(item, tuple | frozenset):
            yield from item
        elif isinstance(item, (dict, set, *_SEQUENCES)):
            yield from self._watch(f"a {kind.__name__}", item)
        elif isinstance(item, Iterator) or (isinstance(item, np.ndarray) and item.flags.writeable):
            self._opaque.append(_Opaque(item, _summary(item)))
        elif not kind.__module__.startswith("tilewright.language"):
            yield from self._visit_instance(item)

    def _visit_function(self, function: FunctionType) -> Iterator[object]:
        if not is_kernel_code(function):
            return
        self._watch("a global variable", function.__globals__, _names(function.__code__))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._cells:
                self._cells.add(id(cell))
                self._watch(f"the nonlocal variable '{name}'", cell)
            yield cell_value(cell, None)
        yield from _named(function)
        yield from (function.__defaults__, function.__kwdefaults__)

    def _visit_instance(self, item: object) -> Iterator[object]:
        kind, attributes = type(item), getattr(item, "__dict__", None)
        description, values = f"an attribute of a {kind.__name__}", list[object]()
        if isinstance(attributes, dict):
            values += self._watch(description, attributes)
        if slots := [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]:
            values += self._watch(description, item, slots)
        # A library's objects may keep caches.
        if kind.__module__ == "types" or not in_library(kind.__module__):
            yield from (kind, *values)

    @property
    def can_restore(self) -> bool:
        return not self._opaque

    def holds(self, item: object) -> bool:
        return id(item) in self._seen

    def change(self) -> str | None:
        """What is no longer as it was, if anything."""
        for holder, summary in self._opaque:
            if _summary(holder) != summary:
                return "a NumPy array" if isinstance(holder, np.ndarray) else "an iterator"
        return next((place.description for place in self._places if place.changed()), None)

    def restore(self) -> None:
        for place in self._places:
            if place.changed():
                place.restore()
