"""Nested lists, tuples, dicts and dataclasses, taken apart into their leaves and put together again.

src/bindings/trees.cpp decides what a container is, so that a call and its trace cannot disagree.
"""

import enum
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tilewright import _core


class Structure(NamedTuple):
    """All of a value but its leaves. A leaf itself has no kind. src/bindings/trees.cpp reads the fields."""

    kind: Any = None
    keys: tuple[Any, ...] = ()  # of a dict, or the attributes of a dataclass
    children: tuple["Structure", ...] = ()
    given: tuple[object, ...] = ()  # a defaultdict's factory; without a kind, a constant in place of a leaf

    def rebuild(self, objects: Iterable[object]) -> Any:
        """New containers around these leaves. No constructor runs."""
        return _core.rebuild(self, tuple(objects))


LEAF = Structure()


def _spell(key: object) -> str:
    if isinstance(key, enum.Enum):
        return f"{type(key).__name__}.{key.name}"
    return f"({', '.join(map(_spell, key))}{',' * (len(key) == 1)})" if type(key) is tuple else repr(key)


def step(container: object, key: Any) -> str:
    """How an item is reached. In a sequence, its key is its position."""
    if isinstance(container, tuple) and key < len(fields := getattr(container, "_fields", ())):
        key = fields[key]
    elif isinstance(container, list | tuple | dict):
        return f"[{_spell(key)}]"
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f".__dict__[{key!r}]"


class Node(NamedTuple):
    """A container, and what it held when it was opened."""

    container: Any
    keys: tuple[Any, ...]
    items: tuple[Any, ...]
    given: tuple[object, ...]

    @staticmethod
    def of(value: object) -> "Node | None":
        opened = _core.open_container(value)
        return None if opened is None else Node(value, *opened)

    def entries(self) -> Iterator[tuple[Any, str, Any]]:
        """The key or position of each item, its step in a path, and the item."""
        for key, item in zip(self.keys or range(len(self.items)), self.items, strict=True):
            yield key, step(self.container, key), item

    def structure(self, children: Iterable[Structure]) -> Structure:
        return Structure(type(self.container), self.keys, tuple(children), self.given)

    def holding(self, items: Iterable[object]) -> Any:
        """The container itself if these are its items, or else a new one."""
        items = tuple(items)
        if all(map(operator.is_, items, self.items)):
            return self.container
        return self.structure([LEAF] * len(items)).rebuild(items)

    def change(self) -> str | None:
        """The step to an item that has been replaced since; or else empty, if anything is different."""
        now = Node.of(self.container)
        if now is None:
            return ""
        keys, items = now.keys, now.items
        # A cached property only adds what can be computed again.
        while len(keys) > len(self.keys) and _is_cache(self.container, keys[-1]):
            keys, items = keys[:-1], items[:-1]
        if len(items) != len(self.items) or keys != self.keys:
            return ""
        return next(
            (at for (_, at, old), new in zip(self.entries(), items, strict=True) if old is not new), None
        )


def _is_cache(owner: object, name: object) -> bool:
    return isinstance(name, str) and isinstance(getattr(type(owner), name, None), functools.cached_property)


class Walk:
    """Opens the containers of one value or call. Raises ValueError past the limits."""

    def __init__(self) -> None:
        self._items = 0

    def open(self, value: object, subject: str, depth: int) -> Node | None:
        if (node := Node.of(value)) is not None:
            self._items += len(node.items)
            if depth == _core.MAX_DEPTH:
                raise ValueError(f"{subject} holds itself, or is nested more than {depth} deep")
            if self._items > _core.MAX_ITEMS:
                raise ValueError(f"{subject} has more than {_core.MAX_ITEMS} items")
        return node


def flatten(value: object, subject: str = "the value") -> tuple[list[tuple[str, Any]], Structure]:
    """Each leaf with its path, such as `[3].wq` or `['k']`. Raises ValueError past the limits."""
    leaves: list[tuple[str, Any]] = []
    return leaves, _flatten("", value, leaves, functools.partial(Walk().open, subject=subject), 0)


def _flatten(
    path: str, value: object, leaves: list[tuple[str, Any]], open_: Callable[..., Node | None], depth: int
) -> Structure:
    if (node := open_(value, depth=depth)) is None:
        leaves.append((path, value))
        return LEAF
    return node.structure([_flatten(path + at, x, leaves, open_, depth + 1) for _, at, x in node.entries()])


def map_leaves(function: Callable[[Any], object], value: object, subject: str = "the value") -> Any:
    """With `function(leaf)` in place of each leaf. A container in which nothing changes is not copied."""
    return _map(function, value, functools.partial(Walk().open, subject=subject), 0)


def _map(
    function: Callable[[Any], object], value: object, open_: Callable[..., Node | None], depth: int
) -> Any:
    if (node := open_(value, depth=depth)) is None:
        return function(value)
    return node.holding([_map(function, item, open_, depth + 1) for item in node.items])


def mutable_nodes(path: str, value: object) -> Iterator[tuple[str, Node]]:
    """The lists, dicts and dataclasses in a value that is within the limits."""
    if (node := Node.of(value)) is not None:
        if not isinstance(value, tuple):
            yield path, node
        for _, at, item in node.entries():
            yield from mutable_nodes(path + at, item)
