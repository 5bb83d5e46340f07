"""What stands in for a function that a kernel calls."""

import builtins
import functools
import linecache
import random
import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import elementwise
from tilewright.language.control.ranges import range_
from tilewright.language.control.regions import check_iterator, refuse_effect
from tilewright.language.libraries import is_kernel_code
from tilewright.language.rewriting.source import RUNTIME, Unavailable
from tilewright.language.rewriting.statements import rewrite
from tilewright.language.tensor import Counter, Tensor, index_operation, is_integer
from tilewright.language.tracing import Traced, current

_RANDOM = (random.Random, np.random.Generator, np.random.RandomState)


def _rewritten(function: FunctionType) -> FunctionType:
    original = function.__code__
    if RUNTIME in original.co_freevars or not is_kernel_code(function):
        return function
    linecache.lazycache(original.co_filename, function.__globals__)
    try:
        code = _core.unwatched(rewrite, original)
    except Unavailable as reason:
        current().not_rewritten[original] = str(reason)
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(sys.modules[f"{__package__}.hooks"])
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _pick(name: str, a: Any, b: Any) -> Any:
    if not isinstance(a, Traced) and not isinstance(b, Traced):
        return getattr(builtins, name[:3])(a, b)
    if is_integer(a) and is_integer(b):
        return index_operation(getattr(_core.functions, name), a, b)
    for x in a, b:
        if isinstance(x, Tensor) and x.ndim > 0:
            raise CompileError(f"Python's {name[:3]} takes scalars, unlike {x!r}: use tw.{name}")
    if all(is_integer(x) or (isinstance(x, Tensor) and x.dtype.kind in "iu") for x in (a, b)):
        return getattr(elementwise, name)(a, b)
    return elementwise.where(b < a if name == "minimum" else b > a, b, a)  # a NaN stays only if it is first


def _extremum(name: str) -> Callable[..., Any]:
    def extremum(*arguments: Any, **options: Any) -> Any:
        if len(arguments) == 1:
            check_iterator(arguments[0])
            arguments = (list(arguments[0]),)
        items = arguments[0] if len(arguments) == 1 else arguments
        if options.get("key") or not any(isinstance(item, Traced) for item in items):
            return getattr(builtins, name[:3])(*arguments, **options)
        return functools.reduce(functools.partial(_pick, name), items)

    return extremum


def _next(iterator: Any, *default: object) -> object:
    check_iterator(iterator)
    return next(iterator, *default)


def _isinstance(x: object, kinds: Any) -> bool:
    return isinstance(0 if isinstance(x, Counter) else x, kinds)


def _type(x: Any, *rest: Any, **options: Any) -> Any:
    return type(0 if isinstance(x, Counter) else x, *rest, **options)


def _repr(x: object) -> str:
    return str(x) if isinstance(x, Counter) else repr(x)


STAND_INS: dict[Callable[..., Any], Callable[..., Any]] = {
    range: range_,
    min: _extremum("minimum"),
    max: _extremum("maximum"),
    type: _type,
    repr: _repr,
    next: _next,
    isinstance: _isinstance,
}
_BUILTINS = {id(function): stand_in for function, stand_in in STAND_INS.items()}


def callee(function: Any) -> Any:
    """A function of the same meaning, in which run-time values can decide the control flow."""
    if isinstance(function, FunctionType):
        return _rewritten(function)
    if current().regions and isinstance(getattr(function, "__self__", None), _RANDOM):
        refuse_effect("a random generator")
    if isinstance(function, MethodType):
        return MethodType(callee(function.__func__), function.__self__)
    if type(function) is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    method = next(
        (vars(kind)["__call__"] for kind in type(function).__mro__ if "__call__" in vars(kind)), None
    )
    if isinstance(method, FunctionType):
        return MethodType(_rewritten(method), function)
    return _BUILTINS.get(id(function), function)
