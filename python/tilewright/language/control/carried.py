"""Lists, dicts and dataclasses that a run-time loop or branch rebinds, which it carries as tuples.

What comes out is a copy where Python would have one of the originals. So none of them may be changed later.
"""

from typing import Any

from tilewright.language.control.variables import Opened, State
from tilewright.language.tracing import current
from tilewright.language.trees import Node, Walk

_REASON = "a run-time loop or branch rebinds it, so it may or may not be a copy: make a new one instead"


def _open(x: object, walk: Walk, depth: int) -> Any:
    is_ours = type(x).__module__.startswith("tilewright.language.")  # such as a Lost, or a Range
    if is_ours or (node := walk.open(x, "", depth)) is None:
        return x
    items = [_open(item, walk, depth + 1) for item in node.items]
    if isinstance(x, tuple):
        return node.holding(items)
    current().read_items(x)
    return Opened(node, tuple(items))


def opened(state: State) -> State:
    def attempt(x: object) -> object:
        try:
            return _open(x, Walk(), 0)
        except ValueError:  # it can still be a variable that nothing changes
            return x

    return {name: attempt(x) for name, x in state.items()}


def _close(path: str, x: Any) -> Any:
    if isinstance(x, Opened):
        made = x.node.holding([_close(path + at, item) for at, item in x.entries()])
        if made is not x.node.container:
            _seal(path, x.node.container, made)
        return made
    if isinstance(x, tuple) and (node := Node.of(x)):
        return node.holding([_close(path + at, item) for _, at, item in node.entries()])
    return x


def closed(state: State) -> State:
    return {name: _close(name, x) for name, x in state.items()}


def _seal(path: str, *containers: object) -> None:
    for node in map(Node.of, containers):
        if node:
            current().seal(path, node, _REASON)


def merge(path: str, a: Any, b: Any) -> None:
    """Notes that a variable is either of these, which are alike."""
    if isinstance(a, Opened):
        if a.node.container is not b.node.container:
            _seal(path, a.node.container, b.node.container)
        for (at, x), y in zip(a.entries(), b.items, strict=True):
            merge(path + at, x, y)
    elif isinstance(a, tuple) and a is not b:
        for i, (x, y) in enumerate(zip(a, b, strict=True)):
            merge(f"{path}[{i}]", x, y)
