"""What a variable, an attribute, an item or an operator reads."""

import collections
import functools
import gc
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Collection
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, TypeAlias

import numpy as np

from tilewright import _core
from tilewright._core import ABSENT, cell_value, dict_contents, dict_item, stored_attribute
from tilewright.language.bind import BoundKernel
from tilewright.language.libraries import in_library
from tilewright.language.reads import arrays
from tilewright.language.reads.kinds import PLAIN, Kinds, is_built_in, is_value
from tilewright.language.reads.places import Places, Probe
from tilewright.language.reads.unguarded import Unguarded
from tilewright.language.rewriting.source import RUNTIME

# What to call with the instruction's result; or True if nothing that it calls is to be watched.
Answer: TypeAlias = Callable[[object], None] | bool | None

_FORWARDING: tuple[type, ...] = (threading.local, *weakref.ProxyTypes)
_CONTAINERS = ("sequence", "dict")
_UNWATCHED_METHODS = {"__init__", "__post_init__", "__setattr__", "__delattr__", "__replace__"}


def _is_definition(value: object) -> bool:
    return callable(value) or issubclass(type(value), ModuleType)


def _has_native(owner: object, name: str) -> bool:
    """Whether it has such a method, with no Python code to watch."""
    method = _core.look(stored_attribute, (owner, name))
    return method is not ABSENT and type(method) is not FunctionType


def is_steady(probe: Probe, *arguments: object) -> bool:
    """Whether it gives a value that can be compared, rather than a new object each time."""
    return _core.same(_core.look(probe, arguments), _core.look(probe, arguments))


class Reader:
    """A method whose name starts with `on` handles instructions. It takes their argument and operands."""

    def __init__(self, places: Places, unguarded: Unguarded) -> None:
        self.places, self.unguarded, self.kinds = places, unguarded, Kinds()
        self._classes: set[type] = set()
        self._consumed: set[int] = set()  # the code of generators whose items go to C code

    # Variables.

    def on_cell(self, name: str, cell: CellType) -> None:
        self.places.read(cell_value, cell, name=name)

    def on_store_cell(self, _: object, cell: CellType) -> None:
        self.places.will_write(cell_value, cell)
        self.places.allow_change(cell)

    def on_global(self, name: str) -> None:
        frame = sys._getframe(1)
        self._variable(name, frame.f_globals, frame.f_builtins)

    def on_library_global(self, name: str) -> None:
        """Nobody replaces a library's functions under it, and checking that would slow every call."""
        variables = sys._getframe(1).f_globals
        if name in variables and not _is_definition(variables[name]):
            self._variable(name, variables)

    def on_name(self, name: str) -> None:
        frame = sys._getframe(1)
        self._variable(name, frame.f_locals, frame.f_globals, frame.f_builtins)

    def on_store_global(self, name: str) -> None:
        self.places.will_write(dict_item, sys._getframe(1).f_globals, name)
        self.places.allow_change(name)

    def _variable(self, name: str, *scopes: object) -> None:
        for scope in scopes:
            if self.places.read(dict_item, scope, name, name=name) is not ABSENT:
                return

    # Attributes.

    def on_attribute(self, name: str, owner: object) -> Answer:
        if self.kinds[type(owner)] == "traced":
            return None
        self.attribute(owner, name)
        return self.unguarded.pass_on()

    def on_library_attribute(self, name: str, owner: object) -> Answer:
        if type(owner) is ModuleType and _is_definition(vars(owner).get(name)):
            return None
        return self.on_attribute(name, owner)

    def on_super_attribute(self, name: str, _: object, start: type, owner: object) -> None:
        self._inherited(start, owner if isinstance(owner, type) else type(owner), name)

    def on_store_attribute(self, name: str, owner: object) -> None:
        if type(name) is str:
            self.places.will_write(stored_attribute, owner, name)
            self.places.allow_change(name)

    def on_match_class(self, _: object, subject: object, kind: type, names: tuple[str, ...]) -> None:
        for name in "__class__", *names, *getattr(kind, "__match_args__", ()):
            self.attribute(subject, name)
        self.unguarded.use()

    def attribute(self, owner: Any, name: str) -> None:
        kind = type(owner)
        self.unguarded.meet((owner,))
        if kind is MethodType:
            owner, kind = owner.__func__, type(owner.__func__)
        if kind is super:
            self._inherited(owner.__thisclass__, owner.__self_class__ or object, name)
        elif issubclass(kind, _FORWARDING):
            self._computed(owner, name)
        elif kind is np.void or not (is_value(kind) or (issubclass(kind, type) and is_built_in(owner))):
            self._stored(owner, name)

    def _stored(self, owner: object, name: str) -> None:
        kind, arguments = type(owner), (owner, name)
        value = _core.look(stored_attribute, arguments)
        if type(value) in (MethodDescriptorType, WrapperDescriptorType) and is_built_in(kind):
            return
        if not _core.same(value, _core.look(stored_attribute, arguments)):  # as an array's .T
            self.contents(owner)
            return
        self.places.read(stored_attribute, owner, name, name=name)
        if value is ABSENT and issubclass(kind, ModuleType):
            self.places.allow_change(name)  # it may be imported on demand
            if _has_native(owner, "__getattr__"):
                self._computed(owner, name)
        elif value is ABSENT and (self.kinds[kind] == "foreign" or _has_native(kind, "__getattr__")):
            self._computed(owner, name)
        elif self.kinds[type(value)] != "instance" and not issubclass(kind, type):
            getter = value.fget if issubclass(type(value), property) else None
            if type(getter) is FunctionType:
                self.function(getter)
            elif getter or (self.kinds[kind] == "buffer" and not callable(value)):
                self._computed(owner, name)

    def _computed(self, owner: object, name: str) -> None:
        if is_steady(getattr, owner, name):
            self.places.read(getattr, owner, name, name=name)
        else:
            self.unguarded.meet_source(f"the attribute '{name}' of a {type(owner).__name__}", owner)

    def _inherited(self, start: type, kind: type, name: str) -> None:
        bases = kind.__mro__
        for base in bases[bases.index(start) + 1 :] if start in bases else ():
            if not is_built_in(base):
                self.places.read(stored_attribute, base, name, name=name)
            if name in vars(base):
                return

    def all_attributes(self, owner: Any) -> list[object]:
        """Reads them, and gives their values."""
        if type(owner) in PLAIN:
            return []
        values: list[object] = []
        if type(attributes := _core.look(stored_attribute, (owner, "__dict__"))) is dict:
            self.places.read(stored_attribute, owner, "__dict__")
            self.places.read(dict_contents, attributes)
            values += attributes.values()
        for base in type(owner).__mro__:
            for name, member in vars(base).items():
                if type(member) is MemberDescriptorType and not is_built_in(base):
                    values.append(self.places.read(stored_attribute, owner, name, name=name))
        return values

    def _special_methods(self, kind: type) -> None:
        """Python looks these up by itself."""
        if is_built_in(kind) or kind in self._classes:
            return
        self._classes.add(kind)
        for base in kind.__mro__:
            for name, method in vars(base).items() if not in_library(base.__module__) else ():
                if type(method) is FunctionType and name.endswith("__") and name not in _UNWATCHED_METHODS:
                    self.places.read(stored_attribute, kind, name, name=name)

    # Functions.

    def on_callee(self, _: object, function: object) -> None:
        self.function(function)

    def function(self, function: Any) -> None:
        """What it is made of. What its code reads will be seen when it runs."""
        kind = type(function)
        if kind is FunctionType:
            is_twin = RUNTIME in function.__code__.co_freevars
            if not is_twin and not in_library(function.__globals__.get("__name__")):
                self.places.read(stored_attribute, function, "__code__")
                if function.__defaults__:
                    self.places.read(stored_attribute, function, "__defaults__")
                if function.__kwdefaults__:
                    self.contents(self.places.read(stored_attribute, function, "__kwdefaults__"), deep=False)
        elif kind is MethodType:
            self.function(function.__func__)
        elif kind is BoundKernel:
            self.function(function.kernel)
        elif kind is _core.Kernel:
            self.function(function._tracer.function)
        elif issubclass(kind, functools.partial):
            self.contents(function.keywords, deep=False)
            self.function(function.func)
        elif not is_built_in(kind):
            self.function(self.places.read(stored_attribute, kind, "__call__", name="__call__"))

    # Items.

    def on_item(self, _: object, holder: Any, *keys: object) -> Answer:
        """With two keys, it is a slice."""
        self.item(holder, keys[0] if len(keys) == 1 else slice(*keys))
        return self._end(holder)

    def item(self, holder: Any, key: Any) -> None:
        kind = self.kinds[type(holder)]
        self._key(key, holder)
        self.unguarded.use()
        self.unguarded.meet((holder,))
        if kind == "traced" or self.kinds[type(key)] == "traced":
            return
        name = f"[{key!r}]" if type(key) in (str, int) else "[...]"
        self._special_methods(type(holder))
        if kind == "view":
            self.item(gc.get_referents(holder)[0], key)
        elif kind == "dict":
            self.places.read(dict_item, holder, key, name=name)
            if hasattr(type(holder), "__missing__"):
                self.will_change(holder)
        elif (type(holder) is list and type(key) is int) or (
            (type(holder) is np.ndarray or (kind == "instance" and _has_native(type(holder), "__getitem__")))
            and is_steady(operator.getitem, holder, key)
        ):
            self.places.read(operator.getitem, holder, key, name=name)
        elif kind == "array":
            self._array(arrays.part_state, holder, key)
        elif kind != "fixed":
            self.contents(holder, deep=False)

    def _key(self, key: object, holder: object) -> None:
        """What is hashed cannot change, or else goes by its address, as PyTorch's tensors do."""
        if self.kinds[type(key)] != "array" or not issubclass(type(holder), dict | set):
            self.contents(key)

    def on_store_item(self, _: object, holder: object, key: object, *stop: object) -> None:
        kind = self.kinds[type(holder)]
        if kind == "traced":
            self.contents((key, *stop))
            self.unguarded.use()
            return
        self.will_change(holder)
        if kind == "dict" and self.kinds[type(key)] != "traced":
            self.places.will_write(dict_item, holder, key)
            if type(key) is str:
                self.places.allow_change(key)  # the dict may be an object's

    def will_change(self, holder: object) -> None:
        kind = self.kinds[type(holder)]
        if type(holder) not in PLAIN:
            self.places.allow_change(holder)
        if kind in _CONTAINERS:
            self.places.will_write(len, holder)
            self.places.will_write(dict_contents if kind == "dict" else tuple, holder)

    def on_contains(self, _: object, key: object, holder: Any) -> Answer:
        kind = self.kinds[type(holder)]
        if kind == "view" and not isinstance(holder, type({}.values()) | type({}.items())):
            return self.on_contains(_, key, gc.get_referents(holder)[0])
        self._key(key, holder)
        if type(holder) in (dict, set) or (kind == "dict" and is_built_in(type(holder))):
            if self.kinds[type(key)] != "traced":
                self.places.read(operator.contains, holder, key)
        elif kind == "dict":
            self.item(holder, key)
        else:
            self.contents(holder)
        return self._end(key, holder)

    def on_match_keys(self, _: object, subject: object, keys: tuple[object, ...]) -> None:
        for key in keys:
            self.item(subject, key)
        self.unguarded.use()

    # Whole objects.

    def on_truth(self, _: object, x: object) -> None:
        if type(x) not in PLAIN:
            self.places.read(bool, x) if self.kinds[type(x)] == "array" else self.length(x)
        self.unguarded.meet((x,))
        self.unguarded.use()

    def length(self, x: object) -> None:
        kind = self.kinds[type(x)]
        if kind in (*_CONTAINERS, "array", "view", "buffer"):
            self.places.read(len, gc.get_referents(x)[0] if kind == "view" else x)
        elif kind == "instance":
            self._special_methods(type(x))
        elif kind == "foreign" and hasattr(type(x), "__len__"):
            self.places.read(len, x)

    def on_iterate(self, _: object, x: object) -> None:
        self.contents(x, deep=False)
        self.unguarded.use()

    def on_operator(self, symbol: str, *operands: object) -> Answer:
        if not self.unguarded.sources and PLAIN.issuperset(map(type, operands)):
            return None
        if symbol == "%" and type(operands[0]) is str:
            self.unguarded.show(operands[1] if type(operands[1]) is tuple else operands)
        if symbol.endswith("=") and symbol not in ("==", "!=", "<=", ">="):
            self.will_change(operands[0])
        for operand in operands:
            self.contents(operand, deep=symbol not in ("+", "*", "+=", "*=", "|", "|="))
        return self._end(*operands)

    def on_format(self, _: object, *operands: object) -> Answer:
        self.unguarded.show(operands)
        return self.on_operator("", *operands)

    def on_yield(self, code: CodeType, item: object) -> None:
        if id(code) in self._consumed:
            self.contents(item)
            self.unguarded.use()

    def _end(self, *operands: object) -> Answer:
        for operand in operands:
            if self.kinds[type(operand)] == "traced":
                self.unguarded.use()
                return None
        return self.unguarded.pass_on()

    def contents(self, x: Any, *, deep: bool = True, attributes: bool = False) -> None:
        """What C code can read from it; with `deep` from its items, and with `attributes` from those too."""
        if self.unguarded.sources:
            self.unguarded.meet((x,))
        if type(x) in PLAIN:
            return
        pending, seen = [x], {id(x): x}
        while pending:
            x = pending.pop()
            items = self._items(x, deep)
            if attributes and self.kinds[type(x)] == "instance":
                items = self.all_attributes(x)
            if not deep:
                return
            self.unguarded.meet(items)
            if not PLAIN.issuperset(map(type, items)):
                new = {id(item): item for item in items if id(item) not in seen}
                seen |= new
                pending += new.values()

    def container(self, x: object) -> None:
        """Which items or attributes it has, but not what is in those."""
        self.contents(x, deep=False, attributes=True)

    def _items(self, x: Any, deep: bool) -> Collection[object]:
        kind = self.kinds[type(x)]
        if kind == "traced":
            return ()
        self._special_methods(type(x))
        match kind:
            case "fixed":
                return gc.get_referents(x) if deep else ()
            case "sequence":
                self.places.read(tuple, x)
                return gc.get_referents(x) if deep else ()
            case "dict":
                self.places.read(dict_contents, x)
                if isinstance(x, collections.OrderedDict):
                    self.places.read(tuple, x)
                return dict_contents(x) if deep else ()
            case "view":
                return self._items(gc.get_referents(x)[0], deep)
            case "namespace":
                return self._items(vars(x), deep)
            case "array":
                self._array(arrays.array_state, x)
            case "buffer":
                self.places.read(arrays.buffer_state, x)
            case "iterator":
                self.unguarded.meet_source(f"the next item of a {type(x).__name__} from outside it", x)
                if type(x) is not GeneratorType:
                    return gc.get_referents(x) if deep else ()
                if deep:
                    self._consumed.add(id(x.gi_code))
            case "inert" if deep and type(x) in (BuiltinMethodType, MethodWrapperType):
                return (x.__self__,)
            case "inert" if deep and type(x) is functools.partial:
                return x.func, x.args, x.keywords
            case "foreign":
                self.unguarded.meet_source(f"the state of a {type(x).__name__} from outside it", x)
        return ()

    def _array(self, probe: Probe, array: object, *index: object) -> None:
        if self.places.read(probe, array, *index) is ABSENT:
            self.unguarded.meet_source(f"the items of a {type(array).__name__} that cannot be read", array)
