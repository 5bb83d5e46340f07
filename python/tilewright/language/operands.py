"""From what a user passes to an operation to what the builder takes."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language.tracing import Traced, here, may_raise

Operand: TypeAlias = Traced | float | np.generic
Axes: TypeAlias = int | Sequence[int] | None
Subscript: TypeAlias = _core.Index | _core.IndexTensor | _core.Slice | _core.NewAxis | _core.Ellipsis


class TracedIndex(Traced):
    """An integer that is known when the kernel is called, and so can be a size or a bound."""

    __slots__ = ("_index",)

    def __init__(self, index: _core.Index) -> None:
        super().__init__(_core.Value(index))
        self._index = index


def describe(x: object) -> str:
    return repr(x) if isinstance(x, Traced | numbers.Number | str | None) else f"a {type(x).__name__}"


def advice(x: object) -> str:
    """The end of a message about `x`, if its type says how to use it where a tensor is wanted."""
    return f": {text}" if (text := getattr(type(x), "_use_as_tensor", "")) else ""


def integer(x: object, what: str, bits: int = 64) -> int:
    """A compile-time integer."""
    if not isinstance(x, numbers.Integral) or isinstance(x, bool):
        raise CompileError(f"{what} must be a constant integer, not {describe(x)}")
    if not -(1 << bits - 1) <= int(x) < 1 << bits - 1:
        raise CompileError(f"{what} must fit in {bits} bits, unlike {x}")
    return int(x)


def real(x: object, what: str) -> float:
    """A compile-time number."""
    if not isinstance(x, numbers.Real):
        raise CompileError(f"{what} must be a constant number, not {describe(x)}")
    return float(x)


def axis(x: object) -> int:
    return integer(x, "an axis", bits=32)


def optional_axis(x: object) -> int | None:
    return None if x is None else axis(x)


def items(x: object) -> Sequence[Any]:
    return x if isinstance(x, tuple | list | range) else [x]


def axes(x: object) -> list[int] | None:
    return None if x is None else [axis(item) for item in items(x)]


def index(x: object, what: str) -> _core.Index:
    if isinstance(x, TracedIndex):
        return x._index
    if isinstance(x, Traced) and not x._value.shape and x._value.dtype.kind in "iu":
        return _core.to_index(value(x))
    if not isinstance(x, numbers.Integral):
        raise CompileError(f"{what} must be an integer or an integer scalar, not {describe(x)}")
    return _core.Index(integer(x, what))


def shape(x: object) -> list[_core.Index]:
    return [index(item, "a size") for item in items(x)]


def value(x: object) -> _core.Value:
    builder = here()
    if isinstance(x, np.generic):
        x = x.item()
    if isinstance(x, Traced):
        return builder.scalar(x._value) if isinstance(x, TracedIndex) else x._value
    if isinstance(x, bool | float):
        return builder.scalar(_core.Value(x))
    if isinstance(x, int):
        return builder.scalar(_core.Value(integer(x, "an integer")))
    if hasattr(x, "__array__") and not isinstance(x, np.generic):
        raise CompileError(f"a kernel cannot capture an array ({describe(x)}): pass it as an argument")
    raise CompileError(f"an operand must be a tensor, an int or a float, not {describe(x)}{advice(x)}")


def optional_value(x: object) -> _core.Value | None:
    return None if x is None else value(x)


def values(parts: object) -> list[_core.Value]:
    if not isinstance(parts, tuple | list):
        raise CompileError(f"expected a list or tuple of tensors, not {describe(parts)}")
    return [value(part) for part in parts]


def subscript(item: object) -> Subscript:
    if item is None:
        return _core.NewAxis()
    if item is Ellipsis:
        return _core.Ellipsis()
    if isinstance(item, Traced):
        may_raise(IndexError)
        return item._index if isinstance(item, TracedIndex) else _core.IndexTensor(value(item))
    if not isinstance(item, slice):
        return index(item, "an index")
    start, stop = (None if x is None else index(x, "a slice's bound") for x in (item.start, item.stop))
    return _core.Slice(start, stop, 1 if item.step is None else integer(item.step, "a slice's step"))
