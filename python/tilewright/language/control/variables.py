"""Python's objects as the builder's variables. Tensors, numbers and containers of them can be variables."""

import itertools
import numbers
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright import _core
from tilewright.language import operands
from tilewright.language.creation import zeros
from tilewright.language.operands import value
from tilewright.language.tensor import CountedBool, Counter, Int, Tensor, integer_of
from tilewright.language.tracing import Traced
from tilewright.language.trees import LEAF, Node

State: TypeAlias = dict[str, Any]
Values: TypeAlias = dict[str, _core.Value]

RULE = "a variable that is read later must keep its type and shape, and hold tensors or numbers"


@dataclass(frozen=True, eq=False)
class Lost:
    """Stands for the value of a variable that is not bound."""

    reason: str = ""


UNBOUND = Lost()
UNNEEDED = Lost()  # nothing reads it before it is bound again, so any value may take its place


@dataclass(frozen=True, eq=False)
class Opened:
    """A list, a dict or a dataclass, as carried.py hands it over."""

    node: Node
    items: tuple[Any, ...]

    def entries(self) -> Iterator[tuple[str, Any]]:
        return ((at, item) for (_, at, _), item in zip(self.node.entries(), self.items, strict=True))

    def is_like(self, other: "Opened") -> bool:
        return self.node.structure([LEAF] * len(self.items)) == other.node.structure(
            [LEAF] * len(other.items)
        )


def is_number(x: object) -> bool:
    return isinstance(x, numbers.Real | np.bool_) and isinstance(x, int | float | np.generic)


def same(a: object, b: object) -> bool:
    if type(a) is type(b) and (is_number(a) or isinstance(a, str)):
        return repr(a) == repr(b)
    if isinstance(a, tuple) and isinstance(b, tuple) and type(a) is type(b) and len(a) == len(b):
        return all(map(same, a, b))
    if isinstance(a, Opened) and isinstance(b, Opened):
        return a.is_like(b) and same(a.items, b.items)
    return a is b


def _is_variable(x: object) -> bool:
    return isinstance(x, Traced) or is_number(x)


def describe(x: object) -> str:
    if not isinstance(x, Opened):
        return operands.describe(x)
    shown = ", ".join(f"{at} = {describe(item)}" for at, item in itertools.islice(x.entries(), 8))
    return f"{operands.describe(x.node.container)} of {len(x.items)}{shown and f' ({shown})'}"


def _rank(x: object) -> int:
    return x.ndim if isinstance(x, Tensor) else 0


def alike(a: object, b: object) -> bool:
    """Whether the two can share a variable, if the builder accepts their types and sizes."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return type(a) is type(b) and len(a) == len(b) and all(map(alike, a, b))
    if isinstance(a, Opened) and isinstance(b, Opened):
        return a.is_like(b) and alike(a.items, b.items)
    return _rank(a) == _rank(b) if _is_variable(a) and _is_variable(b) else same(a, b)


def _map(path: str, x: Any, function: Callable[[str, Any], Any]) -> Any:
    if isinstance(x, tuple):
        items = [_map(f"{path}[{i}]", item, function) for i, item in enumerate(x)]
        return x if all(a is b for a, b in zip(items, x, strict=True)) else tuple.__new__(type(x), items)
    if isinstance(x, Opened):
        return Opened(x.node, tuple(_map(path + at, item, function) for at, item in x.entries()))
    return function(path, x) if _is_variable(x) else x


def map_leaves(state: State, function: Callable[[str, Any], Any]) -> State:
    """With `function(name, leaf)` in place of each tensor and number."""
    return {name: _map(name, x, function) for name, x in state.items()}


def leaves(state: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    for name, x in state.items():
        if isinstance(x, tuple):
            yield from leaves({f"{name}[{i}]": item for i, item in enumerate(x)})
        elif isinstance(x, Opened):
            yield from leaves({name + at: item for at, item in x.entries()})
        elif _is_variable(x):
            yield name, x


def placeholder(example: object) -> Any:
    """Something that can share a variable with `example`, on a path where the variable is not read."""

    def like(_: str, leaf: object) -> object:
        if isinstance(leaf, Tensor) and leaf.ndim > 0:
            return zeros(leaf.shape, leaf.dtype)
        if isinstance(leaf, Tensor):
            return {"b": False, "i": 0, "u": 0}.get(leaf.dtype.kind, 0.0)
        return 0 if isinstance(leaf, Int) else leaf

    return _map("", example, like)


def _wrap(held: _core.Value, *, counted: bool) -> object:
    if held.weak and held.dtype.kind == "i":
        return integer_of(_core.to_index(held), Counter if counted else Int)
    return CountedBool(held) if counted else Tensor(held)


class Ledger:
    """Converts both ways. What comes back from the builder unchanged is the object that went in."""

    def __init__(self) -> None:
        self._values: dict[int, _core.Value] = {}
        self._objects: dict[int, object] = {}

    def _record(self, leaf: object, held: _core.Value) -> None:
        self._values[id(leaf)], self._objects[held.address] = held, leaf

    def pack(self, state: State) -> Values:
        for _, leaf in leaves(state):
            if id(leaf) not in self._values:
                self._record(leaf, value(leaf))
        return {path: self._values[id(leaf)] for path, leaf in leaves(state)}

    def unpack(self, form: State, values: Values, counters: Container[str]) -> State:
        """`form` with the leaves in `values`. Those that `counters` names act as constants would."""

        def wrap(path: str, leaf: object) -> object:
            held = values.get(path)
            if held is None:
                return leaf
            if held.address not in self._objects:
                new = _wrap(held, counted=path in counters)
                if not isinstance(new, Traced):
                    return new
                self._record(new, held)
            return self._objects[held.address]

        return map_leaves(form, wrap)
