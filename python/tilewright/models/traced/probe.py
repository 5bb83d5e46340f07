"""Runs a part of a traced graph on real tensors, to learn what it does."""

import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

from tilewright.models.traced.tracing import is_number, name_of
from tilewright.torch.aten.tensors import Size, fake, need, shape_of, size_of

_aten = torch.ops.aten

# They keep the order of the items.
RESHAPES = ("view", "_unsafe_view", "expand", "clone", "alias", "detach", "_to_copy", "unsqueeze", "squeeze")


class Probe:
    """The values of nodes at these sizes, with float64 for every type of float.

    `source` gives those of the nodes where the part begins, and None for any other. No input may be reached.
    """

    def __init__(self, sizes: Mapping[Size, int], source: Callable[[fx.Node], Tensor | None]) -> None:
        self._sizes, self._source = sizes, source
        self._values: dict[fx.Node, Any] = {}

    def number(self, size: Size) -> int:
        return size if isinstance(size, int) else int(size.xreplace(self._sizes))

    def shape(self, node: fx.Node) -> tuple[int, ...]:
        return tuple(map(self.number, shape_of(fake(node))))

    def __call__(self, node: fx.Node) -> Any:
        if node not in self._values:
            value = self._compute(node) if (given := self._source(node)) is None else given
            is_float = isinstance(value, Tensor) and value.is_floating_point()
            self._values[node] = value.double() if is_float else value
        return self._values[node]

    def _compute(self, node: Any) -> Any:
        if is_number(node):
            need(isinstance(fake(node), int | torch.SymInt), "a number is computed by Python")
            return self.number(size_of(fake(node)))
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(node.graph.owning_module)
        need(
            node.target is operator.getitem or getattr(node.target, "namespace", None) == "aten",
            "its attention has a mask or a bias that depends on its weights or inputs",
        )
        if name_of(node) in ("empty", "new_empty", "empty_like"):
            return torch.full(self.shape(node), torch.nan, device="cpu")
        args, kwargs = map_arg((node.args, node.kwargs), self)
        if node.target is _aten._to_copy.default and fake(node).is_floating_point():
            return args[0].double()
        if name_of(node) in ("view", "_unsafe_view"):
            return args[0].reshape(args[1])
        return node.target(*args, **kwargs)


def upstream(ends: Iterable[fx.Node], through: Collection[str]) -> tuple[set[fx.Node], set[fx.Node]]:
    """The operations with these names that lead to `ends`, and the other tensors that they start from."""
    inner, sources, pending = set[fx.Node](), set[fx.Node](), list(ends)
    while pending:
        if is_number(node := pending.pop()) or node in inner:
            continue
        if name_of(node) in through:
            inner.add(node)
            pending += node.all_input_nodes
        else:
            sources.add(node)
    return inner, sources
