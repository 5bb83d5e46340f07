"""Nested lists, tuples, dicts and dataclasses, taken apart into their leaves and put together again."""

import collections
import enum
from collections.abc import Iterable, Iterator, Sequence
from types import MemberDescriptorType
from typing import Any, NamedTuple

MAX_DEPTH = 32
MAX_ITEMS = 1_000_000
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)


class Structure(NamedTuple):
    """All of a value but its leaves. A leaf itself has no kind."""

    kind: Any = None
    keys: tuple[Any, ...] = ()  # of a dict, or the attributes of a dataclass
    children: tuple["Structure", ...] = ()
    factory: Any = None  # of a defaultdict

    def rebuild(self, objects: Iterable[object]) -> Any:
        """New containers around these leaves. No constructor runs."""
        return self._rebuild(iter(objects))

    def _rebuild(self, objects: Iterator[object]) -> Any:
        kind = self.kind
        if kind is None:
            return next(objects)
        items = [child._rebuild(objects) for child in self.children]
        if kind is list:
            return items
        if issubclass(kind, tuple):
            try:
                return tuple.__new__(kind, items)
            except TypeError:
                return kind(items)
        pairs = zip(self.keys, items, strict=True)
        if kind in _DICTS:
            return kind(self.factory, pairs) if kind is collections.defaultdict else kind(pairs)
        made = object.__new__(kind)
        for name, item in pairs:
            object.__setattr__(made, name, item)
        return made


def _open(value: Any) -> tuple[tuple[Any, ...], Sequence[object]] | None:
    kind = type(value)
    if kind is list or issubclass(kind, tuple):
        return (), value
    if kind in _DICTS:
        return tuple(value), list(value.values())
    if not hasattr(kind, "__dataclass_fields__") or isinstance(value, int | float | str | dict | enum.Enum):
        return None
    slots = [n for base in kind.__mro__ for n, x in vars(base).items() if type(x) is MemberDescriptorType]
    state = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    state |= getattr(value, "__dict__", {})
    return tuple(state), list(state.values())


def flatten(value: object) -> tuple[list[tuple[str, Any]], Structure]:
    """Each leaf with its path, such as `[3].wq` or `['k']`. Raises ValueError past the limits."""
    leaves: list[tuple[str, Any]] = []

    def visit(path: str, x: Any, depth: int) -> Structure:
        if depth > MAX_DEPTH or len(leaves) > MAX_ITEMS:
            raise ValueError(f"it holds itself, or is nested over {MAX_DEPTH} deep, or has too many items")
        if (opened := _open(x)) is None:
            leaves.append((path, x))
            return Structure()
        keys, items = opened
        if isinstance(x, dict):
            steps = [f"[{key!r}]" for key in keys]
        else:
            steps = [f".{key}" for key in keys or getattr(x, "_fields", ())]
            steps = steps or [f"[{i}]" for i in range(len(items))]
        children = [visit(path + step, item, depth + 1) for step, item in zip(steps, items, strict=True)]
        return Structure(type(x), keys, tuple(children), getattr(x, "default_factory", None))

    return leaves, visit("", value, 0)
