"""Applies the rules to nodes of an FX graph."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map

from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Graph, Kind, Node, named
from tilewright.torch.aten.rules import RULES
from tilewright.torch.aten.tensors import (
    STORAGE,
    Size,
    Unsupported,
    check_tensor,
    fake,
    memory_order,
    need,
    shape_of,
    size_of,
)


class Translator:
    """`inlined` nodes are worked out in the kernel, and any other that they read becomes a parameter."""

    def __init__(self, inlined: Collection[fx.Node], context: Context | None = None) -> None:
        self._inlined = inlined
        self.context = context or Context()
        self.dimensions: dict[Size, str] = {}  # the names of the parameters' dynamic sizes
        self._values: dict[fx.Node, Any] = {}

    def value(self, node: fx.Node) -> Any:
        if node not in self._values:
            self._values[node] = self.translate(node) if node in self._inlined else self.parameter(node)
        return self._values[node]

    def finish(self, results: Sequence[fx.Node]) -> tuple[Graph, list[Any]]:
        """The graph, and for each of its parameters an FX node, a symbol, or None for any tensor.

        Each result comes with its axes in `memory_order`, so that it can have PyTorch's strides.
        """
        returned = []
        for node in results:
            value, order = self.value(node).rounded(), memory_order(fake(node))
            returned.append(value if order == sorted(order) else value.transpose(*order))
        graph = Graph(returned, self.context.effects)
        if all(node.target == "Int" for node in graph.parameters):  # it would give NumPy's arrays
            like = named("like", Node(Kind.PARAMETER, "Tensor", "..."))
            graph = Graph(returned, [*self.context.effects, like])
        sources = {node: size for size, node in self.context.symbols.items()}
        sources |= {value.node: node for node, value in self._values.items() if node not in self._inlined}
        return graph, [sources.get(node) for node in graph.parameters]

    def parameter(self, node: fx.Node) -> Value:
        check_tensor(fake(node), self.context.dtypes)
        shape = shape_of(fake(node))
        if (is_transposed := node.meta.get("packed")) is not None:
            weight, dtype = named("w", Node(Kind.PARAMETER, "Weight")), fake(node).dtype
            values = Node(Kind.METHOD, "values", weight).astype(dtype)
            return Value(values.mT if is_transposed else values, shape, dtype, packed=(weight, is_transposed))
        new = [size for size in shape if not isinstance(size, int) and size not in self.dimensions]
        for size in new:
            self.dimensions.setdefault(size, f"n{len(self.dimensions)}")
        x = named("x", Node(Kind.PARAMETER, "Tensor", *(str(self.dimensions.get(n, n)) for n in shape)))
        self.context.known_sizes |= {size: x.shape[shape.index(size)] for size in new}
        return Value(x, shape, fake(node).dtype)

    def argument(self, argument: object) -> object:
        if isinstance(argument, torch.SymInt | torch.SymFloat):
            return size_of(argument)
        if not isinstance(argument, fx.Node):
            need(not isinstance(argument, complex), "a number is complex")
            return argument
        if isinstance(fake(argument), torch.SymInt | int):
            need(not free_unbacked_symbols(fake(argument)), "a number depends on data")
            return size_of(fake(argument))
        need(isinstance(fake(argument), torch.Tensor), "a number is computed by Python")
        return self.value(argument)

    def translate(self, node: fx.Node) -> Any:
        target: Any = node.target
        if target is operator.getitem:
            source: Any = node.args[0]
            item = self.value(source)[node.args[1]]
            need(item is not None, f"result {node.args[1]} of {source.target} is used, which has no rule")
            return item
        need(target in RULES, "no rule")
        schema = target._schema.arguments
        given = dict(zip((each.name for each in schema), node.args, strict=False)) | node.kwargs
        arguments = [tree_map(self.argument, given.get(each.name, each.default_value)) for each in schema]
        tensors = [x for x in tree_leaves(arguments) if isinstance(x, Value)]
        need(
            target is torch.ops.aten.cat.default or all(0 not in x.shape for x in tensors),
            "a tensor is empty",
        )
        results = self.context.results = tree_leaves(fake(node))
        need(results, "it gives no tensor")
        for result in results:
            check_tensor(result, self.context.dtypes)
        need(0 not in self.context.shape, "a tensor is empty")

        def finished(made: Value | Node | None, result: torch.Tensor) -> Value | None:
            if isinstance(made, Node):
                made = Value(made, shape_of(result), result.dtype, result.dtype in STORAGE)
            return None if made is None else self.name(node, made)

        made = RULES[target](self.context, *arguments)
        if isinstance(fake(node), torch.Tensor):
            return finished(made, results[0])
        return [finished(*pair) for pair in zip(made, results, strict=True)]

    def name(self, node: fx.Node, value: Value) -> Value:
        target: Any = node.target
        return named(target._opname.strip("_"), value)


def why_not(node: fx.Node, context: Context | None = None) -> str | None:
    """Why an operation cannot be part of a kernel, if it cannot."""
    items = [user for user in node.users if user.target is operator.getitem]
    translator = Translator({node, *items}, context)
    try:
        for each in (node, *items):
            translator.value(each)
    except Unsupported as reason:
        return str(reason)
    return None
