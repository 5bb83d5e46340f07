"""Puts replacements into a twin. The modelling code's own globals stay as they are, for other threads."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import nn

from tilewright.integrations.transformers.replacing import Replacement, bare
from tilewright.integrations.transformers.state import codes, constants


def rebind(twin: nn.Module, replacements: Sequence[Replacement], step: object) -> None:
    rebinding = _Rebinding(replacements, step)
    for module in twin.modules():
        for name, method in rebinding.methods(type(module)).items():
            vars(module).setdefault(name, MethodType(method, module))


class _Rebinding:
    def __init__(self, replacements: Sequence[Replacement], step: object) -> None:
        self._replacements, self._step = replacements[::-1], step
        self._methods: dict[type, dict[str, Callable[..., Any]]] = {}
        self._functions: dict[FunctionType, Callable[..., Any]] = {}

    def methods(self, kind: type[nn.Module]) -> dict[str, Callable[..., Any]]:
        """Those that differ from the class's."""
        if kind not in self._methods:
            bases = [base for base in kind.__mro__ if not base.__module__.startswith("torch.")]
            members = {name: x for base in reversed(bases) for name, x in vars(base).items()}
            changed = self._methods[kind] = {}
            for name, member in members.items():
                if isinstance(member, FunctionType) and (made := self._function(member)) is not member:
                    changed[name] = made
            for target, function in self._replacements:
                if getattr(_if_imported(target), "forward", None) is kind.forward:
                    changed["forward"] = partial(function, self._step)
                    break
        return self._methods[kind]

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        """Its replacement, or a copy that calls replacements, or else itself."""
        if function not in self._functions:
            self._functions[function] = function  # it may refer to itself
            found = [own for target, own in self._replacements if _is_copy(function, target)]
            self._functions[function] = partial(found[0], self._step) if found else self._copy(function)
        return self._functions[function]

    def _copy(self, function: FunctionType) -> FunctionType:
        scope, changed = function.__globals__, {}
        if not _is_library(function):
            for name, called in _functions_named_by(function).items():
                if (made := self._function(called)) is not called:
                    changed[name] = made
        cells = tuple(map(self._cell, function.__closure__ or ()))  # a decorator has its function in one
        if not changed and list(map(id, cells)) == list(map(id, function.__closure__ or ())):
            return function
        copy = FunctionType(
            function.__code__, scope | changed, function.__name__, function.__defaults__, cells
        )
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        vars(copy).update(vars(function))
        return copy

    def _cell(self, cell: CellType) -> CellType:
        with suppress(ValueError):  # it is empty
            held = cell.cell_contents
            if isinstance(held, FunctionType) and (made := self._function(held)) is not held:
                return CellType(made)
        return cell


def _is_library(function: FunctionType) -> bool:
    module = function.__globals__.get("__name__", "")
    is_known = module.partition(".")[0] in ("torch", "transformers", "tilewright", *sys.stdlib_module_names)
    return is_known and not module.startswith("transformers.models.")


def _functions_named_by(function: FunctionType) -> dict[str, FunctionType]:
    names = (name for code in codes(function.__code__) for name in code.co_names)
    values = {name: bare(function.__globals__.get(name)) for name in names}
    return {name: x for name, x in values.items() if isinstance(x, FunctionType)}


def _if_imported(target: object) -> object:
    if not isinstance(target, str):
        return target
    module, _, name = target.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def _is_copy(function: FunctionType, target: object) -> bool:
    """transformers copies its functions from one model's file into the next."""
    if isinstance(target, str) and target.endswith(f".{function.__name__}"):
        target = bare(_if_imported(target) or pkgutil.resolve_name(target))
    if not isinstance(target, FunctionType) or target.__name__ != function.__name__:
        return False
    return target is function or _text(target, set()) == _text(function, set())


def _text(function: FunctionType, seen: set[FunctionType]) -> list[object]:
    """Its code and that of the functions which it calls, without their docstrings."""
    function = inspect.unwrap(function)
    if function in seen or _is_library(function):
        return [function.__qualname__]
    seen.add(function)
    text: list[object] = [repr((function.__defaults__, function.__kwdefaults__))]
    for code in codes(function.__code__):
        values = constants(code)[code is function.__code__ and function.__doc__ is not None :]
        text += code.co_code, code.co_names, code.co_varnames, values
    return text + [_text(called, seen) for called in _functions_named_by(function).values()]
