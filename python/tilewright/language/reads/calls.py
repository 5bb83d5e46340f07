"""What a call reads. Python code is watched as it runs, so this is mostly about functions written in C."""

import contextvars
import functools
import operator
import os
import re
import sys
import weakref
from collections.abc import Mapping, Sequence
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import Any

from tilewright import _core
from tilewright.language.control.callees import STAND_INS
from tilewright.language.libraries import in_library
from tilewright.language.reads import arrays
from tilewright.language.reads.kinds import is_built_in
from tilewright.language.reads.modules import watching
from tilewright.language.reads.objects import Answer, Reader, is_steady


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ORIGINALS = {id(stand_in): original for original, stand_in in STAND_INS.items()}
_CACHED = type(functools.cache(len))
_GETTERS = (operator.attrgetter, operator.itemgetter)

# Functions and methods of Python itself, by name.
_NO_READS = _names(
    "id callable issubclass super slice globals locals partial property staticmethod classmethod ref proxy "
    "__new__ __build_class__ __enter__ __exit__ __init_subclass__ isatty fileno"
)
_OUTPUT = _names("print write writelines flush warn breakpoint")
_ONLY_WRITE = _names("append appendleft add insert clear discard __setitem__ __delitem__ setitem delitem")
_MAY_WRITE = _names(
    "pop popleft popitem setdefault update extend extendleft remove sort reverse rotate move_to_end fill "
    "heappush heappop heapify insort insort_left insort_right _count_elements __iadd__"
)
_SHALLOW = _names(
    "iter __iter__ next enumerate zip reversed __reversed__ list tuple keys values items copy chain islice "
    "product pairwise zip_longest cycle repeat deque pop popleft popitem"
)
_BY_KEY = _names("get __getitem__ getitem __contains__ setdefault pop")
_BY_NAME = _names("getattr hasattr __getattribute__")
_SETS_BY_NAME = _names("setattr delattr __setattr__ __delattr__")
_REFLECTIVE = _names("dir __dir__ __reduce_ex__ __reduce__ __getstate__")
_SERIALISING = _names("dumps dump to_python to_json validate_python")
_ON_FILES = {
    "open": arrays.file_state,
    "stat": arrays.file_state,
    "lstat": arrays.file_state,
    "access": arrays.file_state,
    "fromfile": arrays.file_state,
    "listdir": arrays.directory_state,
    "scandir": arrays.directory_state,
}
# Of an array, these give a few numbers, and are cheaper to call again than its state is to compare.
_OF_ARRAYS = _names(
    "item float int bool shape ndim size dim ndimension numel nelement stride storage_offset element_size "
    "data_ptr get_device is_contiguous is_floating_point is_complex"
)

_CLOCKS = re.compile(r"(time|monotonic|perf_counter|process_time|thread_time|clock_gettime)(_ns)?|times")
_DATES = _names("now utcnow today localtime gmtime ctime asctime strftime")
_ENTROPY = _names("urandom getrandom default_rng RandomState Random")
_TORCH_RANDOM = re.compile(
    r"rand(n|int|perm)?(_like)?|(normal|bernoulli|uniform|random)_?|(exponential|cauchy|geometric|log_normal)_"
    r"|multinomial|poisson"
)
_SETTINGS = re.compile(r"_?(get|is)_?\w+|cpu_count")


def _unguardable(name: str, module: str, count: int) -> str | None:
    """What a function gives, if that is new at each call. `count` is how many arguments are not None."""
    if (module in ("time", "posix") and _CLOCKS.fullmatch(name)) or (
        name in _DATES and module in ("time", "datetime") and count <= (name in ("now", "strftime"))
    ):
        return "the time"
    if name in _ENTROPY and (module == "posix" or count == 0):
        return "a random number"
    if (module, name) in (("builtins", "input"), ("posix", "read"), ("_posixsubprocess", "fork_exec")):
        return "input"
    return None


def _class_of_method(owner: object, name: str) -> type | None:
    """The class whose C code a method is, unless it is a plain function of a module."""
    bases = () if type(owner) is ModuleType else type(owner).__mro__
    return next((base for base in bases if type(vars(base).get(name)) not in (NoneType, FunctionType)), None)


class CallReader(Reader):
    def on_call(self, keywords: tuple[str, ...], function: object, *values: object) -> Answer:
        if not keywords:
            return self._call(function, values, {})
        count = len(values) - len(keywords)
        return self._call(function, values[:count], dict(zip(keywords, values[count:], strict=True)))

    def on_unpacked_call(self, _: object, function: object, values: Any, options: Any = None) -> Answer:
        known = type(values) in (tuple, list)
        for x in values, options:
            self.contents(x, deep=not known and self.kinds[type(x)] != "dict")
        self.unguarded.use()
        return self._call(function, values if known else (), options if type(options) is dict else {})

    def _call(self, function: Any, values: Sequence[Any], options: Mapping[str, Any]) -> Answer:
        function = _ORIGINALS.get(id(function), function)
        kind = type(function)
        if kind is MethodType:
            return self._call(function.__func__, (function.__self__, *values), options)
        if kind is FunctionType:
            return self._python(function, values, options)
        if kind is _core.Kernel:
            return self._call(function._tracer.function, values, options)
        if kind is functools.partial:
            self.function(function)
            return self._call(function.func, (*function.args, *values), {**function.keywords, **options})
        if type(_core.look(_core.stored_attribute, (kind, "__call__"))) is FunctionType:
            self.function(function)
        elif kind is _CACHED or kind is weakref.ref:
            self._repeat(function, values, options)
        elif not (issubclass(kind, type) and self._is_python_class(function, values, options)):
            return self._native(function, values, options)
        return None

    def _python(self, function: FunctionType, values: Sequence[Any], options: Mapping[str, Any]) -> Answer:
        how = watching(function.__globals__.get("__name__"))
        if how == "nothing":
            self.unguarded.show(values)
        elif how == "operands":
            for x in (*values, *options.values()):
                self.contents(x)
            self.unguarded.use()
        elif (
            function.__name__ in _OUTPUT and values and any(values[0] is f for f in (sys.stdout, sys.stderr))
        ):
            return True
        else:
            self.function(function)
        return None

    def _is_python_class(self, kind: type, values: Sequence[Any], options: Mapping[str, Any]) -> bool:
        if is_built_in(kind) or self.kinds[kind] == "foreign":
            return False
        methods = [_core.look(_core.stored_attribute, (kind, name)) for name in ("__init__", "__new__")]
        if type(methods[0]) is FunctionType:
            self.function(self.places.read(_core.stored_attribute, kind, "__init__", name="__init__"))
        return any(type(method) in (FunctionType, staticmethod) for method in methods)

    def _repeat(self, function: Any, values: Sequence[Any], options: Mapping[str, Any]) -> None:
        """Guards a call that has no effect by making it again."""
        if all(self.kinds[type(x)] != "traced" for x in (*values, *options.values())):
            self.places.read_setting(functools.partial(function, **options) if options else function, *values)

    def _native(self, function: Any, values: Sequence[Any], options: Mapping[str, Any]) -> Answer:
        kind, passed, method = type(function), values, function
        name = getattr(function, "__name__", "")
        module = getattr(function, "__module__", None) or ""
        if kind is BuiltinFunctionType or kind is MethodWrapperType:
            owner = function.__self__
            if issubclass(type(owner), type):
                module = owner.__module__
            elif base := _class_of_method(owner, name):
                values, module, method = (owner, *values), base.__module__, vars(base)[name]
        elif kind is MethodDescriptorType or kind is WrapperDescriptorType:
            module = function.__objclass__.__module__
        is_pythons = module.partition(".")[0] in sys.stdlib_module_names or kind in _GETTERS
        takes_nothing = not (values or options or issubclass(kind, type))
        if name in _OUTPUT or name in ("str", "repr", "format"):
            self.unguarded.show(values)
        if name in _OUTPUT:
            return True
        if what := _unguardable(name, module, sum(x is not None for x in (*values, *options.values()))):
            self.unguarded.meet_source(what)
        elif module.startswith("torch") and _TORCH_RANDOM.fullmatch(name):
            self.unguarded.meet_source("a random number", options.get("generator"))
        elif takes_nothing and (module == "posix" or not is_pythons) and _SETTINGS.fullmatch(name):
            self._repeat(function, values, options)
        elif takes_nothing and module and not in_library(module):
            self.unguarded.meet_source(f"the result of {name}(), which is not written in Python")
        elif name in _ON_FILES and module in ("io", "_io", "posix", "numpy") and values:
            self._file(name, values, options)
        elif name in _OF_ARRAYS and values and self.kinds[type(values[0])] == "array" and not options:
            self.unguarded.meet(values)
            self.places.read(method, *values)
        elif not (is_pythons and values and self._known(function, name, values, passed, options)):
            self._anything(name, [*values, *options.values()], is_pythons)
        return self._end(*values)

    def _known(
        self,
        function: Any,
        name: str,
        values: Sequence[Any],
        passed: Sequence[Any],
        options: Mapping[str, Any],
    ) -> bool:
        """Handles a function of Python's that reads less than all of its arguments, or more."""
        first, kind = values[0], self.kinds[type(values[0])]
        key = values[1] if len(values) > 1 else None
        if name in _NO_READS:
            pass
        elif name in ("isinstance", "type"):
            if not is_built_in(type(first)) and kind != "traced":
                self.places.read(type, first)
        elif name in ("len", "__len__", "bool"):
            self.unguarded.meet(values)
            self.length(first)
        elif name == "vars" or (name in _BY_NAME and isinstance(key, str)):
            if kind != "traced":
                self.attribute(first, key or "__dict__")
        elif name in _SETS_BY_NAME:
            self.on_store_attribute(key, first)  # type: ignore[arg-type]
        elif name in _ONLY_WRITE and kind in ("dict", "sequence"):
            self.on_store_item(None, first, key)
        elif name in _BY_KEY and len(values) > 1 and (kind in ("dict", "view") or "getitem" in name):
            self.item(first, key)
            if name in _MAY_WRITE:
                self.will_change(first)
        elif name in ("extend", "update") and kind in ("dict", "sequence"):
            self.will_change(first)
            for x in values[1:]:
                self.contents(x, deep=name == "update" and self.kinds[type(x)] != "dict")
        elif type(function) in _GETTERS:
            self._get(function, first)
        elif (
            name == "reduce" and first is getattr and len(values) == 3 and type(key) in (list, tuple) and key
        ):
            self.contents(key)
            self._get(operator.attrgetter(".".join(map(str, values[1]))), values[2])
        elif (name == "get" and type(first) is contextvars.ContextVar) or (
            name in ("format", "format_map") and type(first) is str and re.search(r"\{\w*[.\[]", first)
        ):
            self._repeat(function, passed, options)
        else:
            return False
        return True

    def _get(self, getter: Any, x: object) -> None:
        if self.kinds[type(x)] == "traced":
            return
        if is_steady(getter, x):
            self.places.read_setting(getter, x)
        else:
            self.all_attributes(x)
            self.contents(x)

    def _anything(self, name: str, values: list[Any], is_pythons: bool) -> None:
        if values and (name in _MAY_WRITE or (name.endswith("_") and not name.endswith("__"))):
            self.will_change(values[0])
        getters = [x for x in values if type(x) in _GETTERS]
        is_shallow = is_pythons and (
            name in _SHALLOW or (name in ("map", "filter") and type(values[0]) in (FunctionType, MethodType))
        )
        reads_attributes = name in _SERIALISING or any(x is getattr for x in values)
        for x in values:
            kind = self.kinds[type(x)]
            is_copied = is_pythons and name in ("dict", "OrderedDict") and kind == "dict"
            self.contents(x, deep=not (is_shallow or is_copied), attributes=reads_attributes)
            if name in _REFLECTIVE:
                self.all_attributes(x)
            for getter in getters:
                for item in x if type(x) in (list, tuple, set, type({}.values())) else ():
                    self._get(getter, item)

    def _file(self, name: str, values: Sequence[Any], options: Mapping[str, Any]) -> None:
        path = _core.look(os.fspath, (values[0],))
        if type(path) not in (str, bytes):
            return
        mode = values[1] if len(values) > 1 else options.get("mode", "r")
        if name == "open" and (type(mode) is not str or "r" not in mode):
            self.places.will_write(arrays.file_state, path)
            self.places.allow_change(path)
        else:
            self.places.read(_ON_FILES[name], path)
