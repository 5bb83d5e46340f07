"""A trace as statements in the language, one for each operation, by the back end's rules."""

import ast
import builtins
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch.fx import Node

from tilewright.agent.capture.symbols import Symbols
from tilewright.agent.capture.trace import Statement, Trace
from tilewright.torch.compiler.rules.pointwise import converted
from tilewright.torch.compiler.rules.views import along
from tilewright.torch.compiler.translate import Translator, fake
from tilewright.torch.compiler.writer import Size, Value, Writer, need, shape_of, spell

_END = "# end"
_NOUNS = {
    "total": "add sum",
    "difference": "sub rsub",
    "product": "mul matmul linear einsum mm bmm",
    "quotient": "div",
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


def _may_be_a_view(code: str) -> bool:
    match ast.parse(code, mode="eval").body:
        case ast.Name() | ast.Subscript() | ast.Attribute():
            return True
        case ast.Call(ast.Attribute(_, method)):
            return method in ("reshape", "transpose", "swapaxes", "broadcast_to")
    return False


class KernelWriter(Writer):
    dtypes = (*Writer.dtypes, torch.float8_e4m3fn)

    def __init__(self, symbols: Symbols) -> None:
        super().__init__()
        self._variables = symbols.variables
        self.stems: dict[str, str] = {}  # what each variable would be called, if no other were
        self.given: set[str] = set()  # the variables that the user had too

    def is_constant(self, size: Size) -> bool:
        return all(self._variables[symbol].is_parameter for symbol in getattr(size, "free_symbols", ()))

    def is_nonnegative(self, size: Size) -> bool:
        """The recorder has seen to that."""
        return True

    def reserve(self, names: Iterable[str]) -> None:
        self._names.update(names)

    def fresh(self, hint: str) -> str:
        name = super().fresh(hint)
        self.stems[name] = hint
        return name

    def bind(self, hint: str, code: str, *, is_given: bool = True) -> str:
        """A new variable, even for one that there is already."""
        name = self.fresh(hint)
        self.update(name, f"{name} = {code}")
        if is_given:
            self.given.add(name)
        return name

    def write(self, statement: str) -> None:
        self.update("", statement)

    def condition(self, condition: Size) -> str:
        if isinstance(condition, sympy.And | sympy.Or):
            word = f" {type(condition).__name__.lower()} "
            return f"({word.join(map(self.condition, condition.args))})"
        need(condition.is_Relational, f"it depends on {type(condition).__name__}")
        condition = condition.reversed if condition.lhs.is_Number else condition
        return f"{self.size(condition.lhs)} {condition.rel_op} {self.size(condition.rhs)}"

    def statements(self) -> list[ast.stmt]:
        depth, lines = 0, []
        for line in self._lines:
            lines.append(" " * depth + ("pass" if line.text == _END else line.text))
            depth += line.text.startswith("for ") - (line.text == _END)
        return ast.parse("\n".join(lines)).body


class Transcriber(Translator):
    def __init__(self, trace: Trace, writer: KernelWriter) -> None:
        super().__init__({node for node in trace.graph.nodes if node.op != "placeholder"}, writer)
        self._trace, self._w = trace, writer
        self._written = set(trace.writes)
        self.shapes: dict[str, list[Size]] = {}  # of the parameters, for their annotations

    @property
    def dynamic(self) -> list[str]:
        return list(self._dimensions.values())

    def transcribe(self, results: Sequence[Node], is_tuple: bool) -> None:
        w, symbols = self._w, self._trace.symbols
        for symbol, variable in symbols.variables.items():
            if variable.is_parameter and variable.name:
                w.known_sizes[symbol] = variable.name
        parameters = [node for node in self._trace.graph.nodes if node.op == "placeholder"]
        for node in parameters:
            self.value(node)
        self._check(symbols.conditions)
        for node in self._trace.graph.nodes:
            if node.target is not operator.getitem or node.users or node in results:
                self.value(node)
        returned = [self.value(node).rounded().code for node in results]
        if returned:
            w.write(f"return {', '.join(returned)}{',' * is_tuple}")

    def _check(self, conditions: Iterable[Size]) -> None:
        for condition in conditions:
            self._w.check(self._w.condition(condition), "captured only for this case")

    def _parameter(self, node: Node) -> Value:
        value = Value(str(node.target), shape_of(fake(node)), fake(node).dtype)
        variables = self._trace.symbols.variables
        for axis, size in enumerate(value.shape):
            if not isinstance(size, int) and size not in self._dimensions:
                taken = {
                    *self.dynamic,
                    *(each.name for each in variables.values() if each is not variables[size]),
                }
                spare = itertools.chain("nm", (f"n{number}" for number in itertools.count(2)))
                own = variables[size].name
                name = own if own and own not in self.dynamic else next(x for x in spare if x not in taken)
                self._dimensions[size] = name
                self._w.known_sizes[size] = self._w.bind(name, f"{value}.shape[{axis}]")
        self.shapes[value.code] = [self._dimensions.get(size, size) for size in value.shape]
        return value

    def _translate(self, node: Node) -> Any:
        target: object = node.target
        if isinstance(target, Statement):
            return getattr(self, f"_{target.name.lower()}")(node, *map(self._argument, node.args))
        self._w.in_place = node.meta.get("in_place", False)
        value = super()._translate(node)
        if not isinstance(value, Value) or self._w.in_place:
            return value
        if node in self._written:
            value = Value(value.rounded().code, value.shape, value.dtype)
        elif node not in self._trace.names:
            return value
        return value.moved(self._variable(node, value.code), value.shape)

    def _variable(self, node: Node, code: str) -> str:
        return self._w.bind(self._trace.names.get(node, "buffer"), code, is_given=node in self._trace.names)

    def _argument(self, argument: object) -> object:
        is_loop = isinstance(argument, Node) and fake(argument) is None
        return None if is_loop else super()._argument(argument)

    def _named(self, node: Node, value: Value) -> Value:
        if self._w.in_place:
            return value
        target: Any = node.target
        trace = self._trace
        results = [node] if isinstance(fake(node), torch.Tensor) else list(node.users)
        is_written = any(trace.base(each) in self._written for each in (*results, *node.all_input_nodes))
        if is_written and not any(result in trace.base_of for result in results):
            # The rules take a copy for its original, which it is only until one of them is written.
            code = value.code + ".copy()" * _may_be_a_view(value.code)
            value = value.moved(code, value.shape)
        elif is_written and value.rank == 0 and value.subscripted:
            base, items = value.subscripted
            value = replace(value, code=f"{base}[{', '.join(items)}, ...]")  # a view, as in NumPy
        noun = _NOUN_OF.get(target._opname, target._opname.strip("_"))
        return self._w.name("value" if hasattr(builtins, noun) else noun, value)

    def _empty(self, node: Node) -> Value:
        shape, dtype = shape_of(fake(node)), fake(node).dtype
        code = f"tw.empty({self._w.sizes(shape)}{f', {spell(dtype)}' * (dtype != torch.float32)})"
        return Value(self._variable(node, code), shape, dtype)

    def _store(self, node: Node, target: Value, value: Value) -> None:
        written: Any = node.args[0]
        value = converted(value, target.dtype)
        if target.rank == 0 and written.op != "placeholder" and written not in self._trace.base_of:
            self._w.write(f"{target} = {value.rounded()}")  # a scalar has no memory
        else:
            self._w.write(f"{target}[...] = {value}")

    def _carry(self, node: Node, initial: Value) -> Value:
        return Value(
            self._w.bind(self._trace.names[node], initial.rounded().code), initial.shape, initial.dtype
        )

    def _for(self, node: Node, variable: Size, start: Size, stop: Size, step: int) -> None:
        w = self._w
        name = w.known_sizes[variable] = w.fresh(self._trace.symbols.variables[variable].name or "i")
        w.given.add(name)
        if step == -1:
            start, stop = stop + 1, start + 1
        bounds = (
            [stop]
            if (start, abs(step)) == (0, 1)
            else [start, stop]
            if abs(step) == 1
            else [start, stop, step]
        )
        values = f"range({', '.join(map(w.size, bounds))})"
        w.write(f"for {name} in {f'reversed({values})' if step == -1 else values}:")
        self._check(node.meta["conditions"])

    def _collect(self, _node: Node, buffer: Value, axis: int, position: Size, item: Value) -> None:
        self._w.write(f"{buffer}[{along(axis, self._w.size(position))}] = {item}")

    def _advance(self, node: Node, carry: Value, value: Value) -> None:
        self._w.write(f"{carry} = {value.rounded()}")

    def _end(self, *_: object) -> None:
        self._w.write(_END)
