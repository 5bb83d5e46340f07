"""A graph of the language's operations, which is built by writing them as a kernel would."""

import enum
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from tilewright import Tensor

_T = TypeVar("_T")
_numbers = itertools.count()


class Kind(enum.Enum):
    """What a node's target names."""

    PARAMETER = enum.auto()  # "Int", "Weight", or "Tensor" with the words of its shape as arguments
    OPERATOR = enum.auto()  # in Python's module `operator`
    FUNCTION = enum.auto()  # in `tilewright`
    LIBRARY = enum.auto()  # in `tilewright.ops`, maybe as a dotted path
    HELPER = enum.auto()  # in helpers.py
    BUILT_IN = enum.auto()
    METHOD = enum.auto()  # of the first argument
    ATTRIBUTE = enum.auto()
    KEYWORD = enum.auto()  # "assert", or the agent's "variable", "assign", "for", "end", "and" and "or"


def _operator(name: str) -> Callable[..., "Node"]:
    return lambda *operands: Node(Kind.OPERATOR, name, *operands)


def _both_ways(name: str) -> tuple[Callable[..., "Node"], Callable[..., "Node"]]:
    return _operator(name), lambda a, b: Node(Kind.OPERATOR, name, b, a)


class Operand:
    """Has the operators, methods and attributes of a tensor. Each gives a new node."""

    node: "Node"

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("truediv")
    __floordiv__, __rfloordiv__ = _both_ways("floordiv")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("pow")
    __and__, __rand__ = _both_ways("and_")
    __or__, __ror__ = _both_ways("or_")
    __xor__, __rxor__ = _both_ways("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))  # type: ignore[assignment]
    __neg__, __invert__, __matmul__, __getitem__ = map(_operator, ("neg", "invert", "matmul", "getitem"))
    __hash__, __iter__ = object.__hash__, None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(getattr(Tensor, name), property):
            return Node(Kind.ATTRIBUTE, name, self)
        return partial(Node, Kind.METHOD, name, self)

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value while the graph is being built")


def map_nodes(function: Callable[["Node"], Any], tree: Any) -> Any:
    if isinstance(tree, tuple | list):
        return (tuple if isinstance(tree, tuple) else list)(map_nodes(function, item) for item in tree)
    if isinstance(tree, dict):
        return {key: map_nodes(function, item) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*map_nodes(function, (tree.start, tree.stop, tree.step)))
    return function(tree.node) if isinstance(tree, Operand) else tree


class Node(Operand):
    """One call. Its arguments are earlier nodes, constants, and tuples, lists and slices of those."""

    def __init__(self, kind: Kind, target: str, /, *args: Any, **kwargs: Any) -> None:
        self.kind, self.target, self.number = kind, target, next(_numbers)
        self.args, self.kwargs = map_nodes(lambda node: node, (args, kwargs))
        self.name = ""  # for profiles and printed source. Several nodes may have the same one.
        self.writes: list[Node] = []  # which matter only if this node does

    @property
    def node(self) -> "Node":  # type: ignore[override]
        return self


def named(name: str, x: _T) -> _T:
    """`x`, which gets the name unless it has one or is a plain number."""
    if isinstance(x, Operand):
        x.node.name = x.node.name or name
    return x


class _Functions:
    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> Callable[..., Node]:
        return partial(Node, self._kind, name)


# `tw.exp(x)` is a node that calls the language's exp.
tw, helper, built_in = map(_Functions, (Kind.FUNCTION, Kind.HELPER, Kind.BUILT_IN))


class Graph:
    """The nodes that the results and effects need, in the order of their making. It is compared by value."""

    def __init__(self, results: Sequence[Operand], effects: Iterable[Node]) -> None:
        returned = tuple(result.node for result in results)
        needed, pending = set[Node](), [*returned, *effects]
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                map_nodes(pending.append, (node.args, node.kwargs, node.writes))
        # They come first, so that pickle meets each node after its arguments, and does not recurse.
        self.nodes = sorted(needed, key=lambda node: node.number)
        self.results = returned
        parameters = [node for node in self.nodes if node.kind is Kind.PARAMETER]
        self.parameters = sorted(parameters, key=lambda node: node.target != "Tensor")

    def __repr__(self) -> str:
        labels = {node: f"%{number}" for number, node in enumerate(self.nodes)}
        lines = [(labels[x], x.name, x.kind.name, x.target, x.args, x.kwargs) for x in self.nodes]
        return "\n".join(map(repr, map_nodes(labels.get, [*lines, self.results])))

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)  # which tells 1 from 1.0, and 0.0 from -0.0

    def __hash__(self) -> int:
        return hash(repr(self))
