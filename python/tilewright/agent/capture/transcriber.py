"""A trace as a graph of the language's operations, with the user's variables, writes and loops."""

import builtins
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch import fx

from tilewright.agent.capture.symbols import Symbols
from tilewright.agent.capture.trace import Statement, Trace
from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Graph, Kind, Node, Operand, built_in, named
from tilewright.torch.aten.rules.pointwise import converted
from tilewright.torch.aten.rules.views import along, created
from tilewright.torch.aten.tensors import Size, fake, need, shape_of
from tilewright.torch.aten.translate import Translator

_MOST_STATEMENTS = 5000  # one convolution takes three for each tap
_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_VIEWS = ("getitem", "reshape", "transpose", "swapaxes", "broadcast_to")
_NOUNS = {
    "total": "add sum convolution",
    "difference": "sub rsub",
    "product": "mul matmul linear einsum mm bmm",
    "quotient": "div avg_pool2d",
    "power": "pow",
    "peak": "amax max",
    "part": "slice select split split_with_sizes unbind",
    "converted": "_to_copy",
    "reshaped": "view reshape unsqueeze squeeze _unsafe_view",
    "joined": "cat stack",
    "chosen": "where masked_fill",
    "gathered": "index gather index_select embedding",
    "mask": "eq ne lt le gt ge bitwise_and bitwise_or bitwise_not logical_and logical_or logical_not",
    "positions": "arange",
    "negated": "neg",
    "bounded": "clamp clamp_min clamp_max maximum minimum",
    "norm": "linalg_vector_norm",
    "normalised": "native_layer_norm",
    "attended": "_scaled_dot_product_flash_attention_for_cpu",
}
_NOUN_OF = {operation: noun for noun, operations in _NOUNS.items() for operation in operations.split()}


class CaptureContext(Context):
    dtypes = (*Context.dtypes, torch.float8_e4m3fn)
    is_functional = False

    def __init__(self, symbols: Symbols) -> None:
        super().__init__()
        self._variables = symbols.variables

    def is_constant(self, size: Size) -> bool:
        return all(self._variables[symbol].is_parameter for symbol in getattr(size, "free_symbols", ()))

    def is_nonnegative(self, size: Size) -> bool:
        """The recorder has seen to that."""
        return True

    def condition(self, condition: Size) -> Node:
        if isinstance(condition, sympy.And | sympy.Or):
            return Node(Kind.KEYWORD, type(condition).__name__.lower(), *map(self.condition, condition.args))
        need(condition.is_Relational, f"it depends on {type(condition).__name__}")
        condition = condition.reversed if condition.lhs.is_Number else condition
        return Node(Kind.OPERATOR, _RELATIONS[condition.rel_op], *self.sizes(condition.args))


class Transcriber(Translator):
    context: CaptureContext

    def __init__(self, trace: Trace) -> None:
        operations = {node for node in trace.graph.nodes if node.op != "placeholder"}
        super().__init__(operations, CaptureContext(trace.symbols))
        self._trace, self._written = trace, set(trace.writes)
        self.shapes: dict[str, list[Size]] = {}  # of the parameters, for their annotations
        self.given: set[Node] = set()  # the variables that the user had too

    def transcribe(self, results: Sequence[fx.Node]) -> Graph:
        symbols = self._trace.symbols
        for symbol, variable in symbols.variables.items():
            if variable.is_parameter and variable.name:
                self.context.known_sizes[symbol] = named(variable.name, Node(Kind.PARAMETER, "Int"))
        for node in self._trace.graph.find_nodes(op="placeholder"):
            self.value(node)
        self._check(symbols.conditions)
        for node in self._trace.graph.nodes:
            if node.target is not operator.getitem or node.users or node in results:
                self.value(node)
        graph = Graph([self.value(node).rounded() for node in results], self.context.effects)
        statements = sum(bool(node.name) for node in graph.nodes)
        need(statements <= _MOST_STATEMENTS, f"it would take more than {_MOST_STATEMENTS:,} statements")
        return graph

    def _check(self, conditions: Iterable[Size]) -> None:
        for condition in conditions:
            self.context.check(self.context.condition(condition), "captured only for this case")

    def _variable(self, name: str | None, x: Operand, keyword: str = "variable") -> Node:
        """A new one, even for a value that has one already."""
        variable = named(name or "buffer", Node(Kind.KEYWORD, keyword, x))
        self.given.update([variable] if name else [])
        return variable

    def parameter(self, node: fx.Node) -> Value:
        x, shape = named(str(node.target), Node(Kind.PARAMETER, "Tensor")), shape_of(fake(node))
        variables, dimensions = self._trace.symbols.variables, self.dimensions
        for axis, size in enumerate(shape):
            if not isinstance(size, int) and size not in dimensions:
                others = [each.name for each in variables.values() if each is not variables[size]]
                spare = itertools.chain("nm", (f"n{number}" for number in itertools.count(2)))
                own = [variables[size].name or ""]
                names = itertools.chain(filter(None, own), (name for name in spare if name not in others))
                dimensions[size] = next(name for name in names if name not in dimensions.values())
                self.context.known_sizes[size] = self._variable(dimensions[size], x.shape[axis])
        self.shapes[x.name] = [dimensions.get(size, size) for size in shape]
        return Value(x, shape, fake(node).dtype)

    def translate(self, node: fx.Node) -> Any:
        target: object = node.target
        if isinstance(target, Statement):
            return getattr(self, f"_{target.name.lower()}")(node, *map(self.argument, node.args))
        self.context.in_place = node.meta.get("in_place", False)
        value = super().translate(node)
        if not isinstance(value, Value) or self.context.in_place:
            return value
        if node in self._written:
            value = Value(value.rounded().node, value.shape, value.dtype)
        elif node not in self._trace.names:
            return value
        return value.moved(self._variable(self._trace.names.get(node), value), value.shape)

    def name(self, node: fx.Node, value: Value) -> Value:
        if self.context.in_place:
            return value
        target: Any = node.target
        trace, made = self._trace, value.node
        results = [node] if isinstance(fake(node), torch.Tensor) else list(node.users)
        is_written = any(trace.base(each) in self._written for each in (*results, *node.all_input_nodes))
        if is_written and not any(result in trace.base_of for result in results):
            # The rules take a copy for its original, which it is only until one of them is written.
            may_be_a_view = made.name or made.kind is Kind.ATTRIBUTE or made.target in _VIEWS
            value = value.moved(made.copy() if may_be_a_view else made, value.shape)
        elif is_written and value.rank == 0 and value.subscripted:
            base, items = value.subscripted
            value = replace(value, node=base[*items, ...])  # a view, as in NumPy
        noun = _NOUN_OF.get(target._opname, target._opname.strip("_"))
        return named("value" if hasattr(builtins, noun) else noun, value)

    def _empty(self, node: fx.Node) -> Value:
        value = created(self.context, "empty", shape_of(fake(node)), fake(node).dtype)
        return replace(value, node=self._variable(self._trace.names.get(node), value))

    def _store(self, node: fx.Node, target: Value, value: Value) -> None:
        written: Any = node.args[0]
        value = converted(value, target.dtype)
        if target.rank == 0 and written.op != "placeholder" and written not in self._trace.base_of:
            self._advance(node, target, value)  # a scalar has no memory
        else:
            self._write(target, ..., value.node.args[0] if value.node.target == "broadcast_to" else value)

    def _write(self, target: Value, key: object, value: Operand) -> None:
        self.context.effects.append(Node(Kind.OPERATOR, "setitem", target, key, value))

    def _carry(self, node: fx.Node, initial: Value) -> Value:
        return Value(self._variable(self._trace.names[node], initial.rounded()), initial.shape, initial.dtype)

    def _for(self, node: fx.Node, variable: Size, start: Size, stop: Size, step: int) -> None:
        if step == -1:
            start, stop = stop + 1, start + 1
        bounds = [start, stop, step] if abs(step) != 1 else [start, stop] if start != 0 else [stop]
        values = built_in.range(*self.context.sizes(bounds))
        name = self._trace.symbols.variables[variable].name or "i"
        loop = self._variable(name, built_in.reversed(values) if step == -1 else values, "for")
        self.context.known_sizes[variable] = loop
        self.context.effects.append(loop)
        self._check(node.meta["conditions"])

    def _collect(self, _node: fx.Node, buffer: Value, axis: int, position: Size, item: Value) -> None:
        self._write(buffer, along(axis, self.context.size(position)), item)

    def _advance(self, _node: fx.Node, variable: Value, value: Value) -> None:
        variable.node.writes.append(Node(Kind.KEYWORD, "assign", variable, value.rounded()))

    def _end(self, _node: fx.Node) -> None:
        self.context.effects.append(Node(Kind.KEYWORD, "end"))
