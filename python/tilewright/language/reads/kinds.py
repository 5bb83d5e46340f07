"""Tells Python's types apart, by what C code can read from their instances."""

import collections
import contextvars
import functools
import struct
import sys
import threading
import types
from typing import Literal, TypeAlias

import numpy as np

from tilewright.language.tensor import CountedBool, Counter, Float, Int, Tensor
from tilewright.language.tracing import Traced

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_ATOMS = frozenset({int, float, complex, bool, str, bytes, range, types.NoneType, types.EllipsisType})
# The commonest types with nothing to guard.
PLAIN = _ATOMS | {Tensor, Float, Int, Counter, CountedBool}

_VIEWS: tuple[type, ...] = (types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items()))
_STATELESS = (
    BaseException,
    types.ModuleType,
    types.FrameType,
    types.TracebackType,
    super,
    property,
    classmethod,
    struct.Struct,
    threading.local,
    type(threading.Lock()),
    type(threading.RLock()),
    contextvars.Token,
    contextvars.ContextVar,
)


Kind: TypeAlias = Literal[
    "traced",
    "inert",  # numbers, functions and the like
    "fixed",  # a container that cannot change, though its items may
    "sequence",  # a list, a set or a deque
    "dict",
    "view",  # of a dict
    "array",
    "buffer",
    "namespace",
    "instance",  # of a class that is written in Python, whose methods are watched
    "iterator",
    "foreign",  # with a state that only its C code knows
]


def is_built_in(kind: type) -> bool:
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def is_value(kind: type) -> bool:
    """Whether its instances never change, and are compared by value."""
    return is_built_in(kind) and kind.__hash__ not in (None, object.__hash__)  # type: ignore[comparison-overlap]


def _is_native(kind: type) -> bool:
    written_in_c = type(vars(kind).get("__new__")) is types.BuiltinFunctionType
    return kind is not object and (written_in_c or is_built_in(kind) or not kind.__flags__ & _HEAP_TYPE)


def _kind_of(kind: type) -> Kind:
    torch = sys.modules.get("torch")
    known: list[tuple[Kind, tuple[type, ...]]] = [
        ("traced", (Traced,)),
        ("fixed", (tuple, frozenset, slice)),
        ("sequence", (list, set, collections.deque)),
        ("dict", (dict,)),
        ("view", _VIEWS),
        ("array", (np.ndarray, np.void, getattr(torch, "Tensor", np.ndarray))),
        ("namespace", (types.SimpleNamespace,)),
        ("inert", (type, np.generic, np.dtype, *_STATELESS)),
    ]
    for answer, bases in known:
        if issubclass(kind, bases):
            return answer
    native = next(filter(_is_native, kind.__mro__), None)
    if native is None or native.__module__ == "typing":
        return "instance"
    if f"{native.__module__}.{native.__name__}" in (
        "builtins.bytearray",
        "builtins.memoryview",
        "array.array",
        "mmap.mmap",
        "_ctypes.Array",
        "_ctypes.Structure",
        "_ctypes._SimpleCData",
    ):
        return "buffer"
    if hasattr(native, "__next__"):
        return "iterator"
    # PyTorch's dtypes and the like, and the validators of pydantic's models.
    is_constant = (
        native.__module__ in ("torch", "pydantic_core._pydantic_core") and native.__name__ != "Generator"
    )
    if native in _ATOMS or is_value(native) or is_constant or "__call__" in dir(native):
        return "inert" if native is kind else "instance"
    return "foreign"


_built_in_kind = functools.cache(_kind_of)


class Kinds(dict[type, Kind]):
    """Made for each trace, so that it keeps no class of the user's alive."""

    def __missing__(self, kind: type) -> Kind:
        lasts = is_built_in(kind) or issubclass(kind, Traced)
        answer = self[kind] = _built_in_kind(kind) if lasts else _kind_of(kind)
        return answer
