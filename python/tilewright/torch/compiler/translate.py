"""Nodes of an ATen graph as the source of one kernel."""

import operator
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map

from tilewright.torch.compiler.layouts import memory_order
from tilewright.torch.compiler.rules import RULES
from tilewright.torch.compiler.writer import (
    STORAGE,
    Size,
    Unsupported,
    Value,
    Writer,
    in_parentheses,
    need,
    shape_of,
    size_of,
)

_MOST_AXES = 6


def fake(node: Node) -> Any:
    return node.meta.get("val")


def check_tensor(tensor: object, dtypes: Collection[torch.dtype]) -> None:
    need(isinstance(tensor, torch.Tensor), "it gives no tensor")
    assert isinstance(tensor, torch.Tensor)
    need(
        tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_nested,
        "a tensor is not dense, or not on the CPU",
    )
    need(not tensor.is_neg(), "a tensor is a negative view")
    need(tensor.dtype in dtypes, f"a tensor is {tensor.dtype}")
    need(tensor.dim() <= _MOST_AXES, "a tensor has more than six axes")
    need(not free_unbacked_symbols(tensor), "a size depends on data")


@dataclass(frozen=True)
class Translation:
    source: str
    tensors: list[Node]  # its parameters are these, or else any one tensor, and then the symbols
    symbols: list[Size]


class Translator:
    """`inlined` nodes are worked out in the kernel, and any other that they read becomes a parameter."""

    def __init__(self, inlined: Collection[Node], writer: Writer | None = None) -> None:
        self._inlined = inlined
        self._writer = writer or Writer()
        self._values: dict[Node, Any] = {}
        self._parameters: dict[Node, Value] = {}
        self._dimensions: dict[Size, str] = {}

    def value(self, node: Node) -> Any:
        if node not in self._values:
            self._values[node] = self._translate(node) if node in self._inlined else self._parameter(node)
        return self._values[node]

    def finish(self, name: str, results: Sequence[Node]) -> Translation:
        """Each result comes with its axes in `memory_order`, so that it can have PyTorch's strides."""
        returned = []
        for node in results:
            order = memory_order(fake(node))
            returned.append(
                f"{self.value(node).rounded()}"
                + ("" if order == sorted(order) else f".transpose{in_parentheses(order)}")
            )
        body = self._writer.body(", ".join(returned) + "," * (len(returned) == 1))
        used = set(re.findall(r"\w+", "\n".join(body)))

        tensors = {node: value for node, value in self._parameters.items() if value.code in used}
        symbols = {symbol: name for symbol, name in self._writer.symbols.items() if name in used}
        dynamic = dict.fromkeys(
            self._dimensions[size]
            for value in tensors.values()
            for size in value.shape
            if not isinstance(size, int)
        )
        shapes = {
            value: " ".join(str(self._dimensions.get(size, size)) for size in value.shape)
            for value in tensors.values()
        }
        parameters = [f'{value}: Annotated[Tensor, "{shape}"]' for value, shape in shapes.items()]
        parameters = parameters or ["_like: Tensor"]  # with no tensor to go by, it would give NumPy's arrays
        parameters += [f"{name}: tw.Int" for name in symbols.values()]
        lines = [
            f'@tw.jit(dynamic="{" ".join(dynamic)}")' if dynamic else "@tw.jit",
            f"def {name}(",
            *(f"    {parameter}," for parameter in parameters),
            "):",
            *(f"    {line}" for line in body),
        ]
        return Translation("\n".join(lines) + "\n", list(tensors), list(symbols))

    def _parameter(self, node: Node) -> Value:
        tensor = fake(node)
        check_tensor(tensor, self._writer.dtypes)
        value = self._parameters[node] = Value(self._writer.fresh("x"), shape_of(tensor), tensor.dtype)
        for axis, size in enumerate(value.shape):
            if not isinstance(size, int) and size not in self._dimensions:
                self._dimensions[size] = f"n{len(self._dimensions)}"
                self._writer.known_sizes[size] = f"{value}.shape[{axis}]"
        return value

    def _argument(self, argument: object) -> object:
        if isinstance(argument, torch.SymInt | torch.SymFloat):
            return size_of(argument)
        if not isinstance(argument, Node):
            need(not isinstance(argument, complex), "a number is complex")
            return argument
        if isinstance(fake(argument), torch.SymInt | int):
            need(not free_unbacked_symbols(fake(argument)), "a number depends on data")
            return size_of(fake(argument))
        need(isinstance(fake(argument), torch.Tensor), "a number is computed by Python")
        return self.value(argument)

    def _translate(self, node: Node) -> Any:
        target: Any = node.target
        if target is operator.getitem:
            source: Any = node.args[0]
            item = self.value(source)[node.args[1]]
            need(item, "a result that serves only training is used")
            return item
        need(target in RULES, "no rule")
        given = (
            dict(zip((each.name for each in target._schema.arguments), node.args, strict=False)) | node.kwargs
        )
        arguments = [
            tree_map(self._argument, given.get(each.name, each.default_value))
            for each in target._schema.arguments
        ]
        tensors = [x for x in tree_leaves(arguments) if isinstance(x, Value)]
        need(
            target is torch.ops.aten.cat.default or all(0 not in x.shape for x in tensors),
            "a tensor is empty",
        )
        results = tree_leaves(fake(node))
        need(results, "it gives no tensor")
        for result in results:
            check_tensor(result, self._writer.dtypes)
        need(0 not in shape_of(results[0]), "a tensor is empty")

        self._writer.result = fake(node)
        made = RULES[target](self._writer, *arguments)
        if isinstance(fake(node), torch.Tensor):
            return self._named(node, _as_value(made, results[0]))
        pairs = zip(made, results, strict=True)
        return [item and self._named(node, _as_value(item, result)) for item, result in pairs]

    def _named(self, node: Node, value: Value) -> Value:
        target: Any = node.target
        return self._writer.name(target.overloadpacket.__name__, value)


def _as_value(made: Value | str, result: torch.Tensor) -> Value:
    is_wide = result.dtype in STORAGE
    return Value(made, shape_of(result), result.dtype, is_wide) if isinstance(made, str) else made


def why_not(node: Node, writer: Writer | None = None) -> str | None:
    """Why an operation cannot be part of a kernel, if it cannot."""
    items = [user for user in node.users if user.target is operator.getitem]
    translator = Translator({node, *items}, writer)
    try:
        for each in (node, *items):
            translator.value(each)
    except Unsupported as reason:
        return str(reason)
    return None
