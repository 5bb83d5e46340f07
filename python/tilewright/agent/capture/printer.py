"""A graph as Python: a statement for each node that has a name, and then a module that Ruff lays out."""

import ast
import copy
import inspect
import itertools
import keyword
import math
import subprocess
import textwrap
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from ruff import find_ruff_bin

from tilewright.torch.aten import helpers
from tilewright.torch.aten.graph import Graph, Kind, Node

Block = list[ast.stmt]

WIDTH = 110
# What a kernel's source may refer to, besides its own variables.
RESERVED = frozenset({"slice", "range", "reversed", "min", "max", "Annotated", *vars(helpers)})
# The classes of `ast`, by the names in `operator` that they do not simply capitalise.
_OPERATORS = {"mul": "Mult", "matmul": "MatMult", "truediv": "Div", "floordiv": "FloorDiv", "neg": "USub"}
_OPERATORS |= {"and_": "BitAnd", "or_": "BitOr", "xor": "BitXor", "le": "LtE", "ge": "GtE", "ne": "NotEq"}


def variants(stem: str) -> Iterator[str]:
    options = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
    return (name for name in options if name not in RESERVED and not keyword.iskeyword(name))


class Printer:
    def __init__(self, parameters: Collection[str] = ()) -> None:
        self._taken = set(parameters)
        self.variables: dict[Node, str] = {}

    def statements(self, graph: Graph, is_tuple: bool) -> Block:
        blocks: list[Block] = [[]]
        for node in graph.nodes:
            if node.target == "end":
                blocks.pop()
            elif node.kind is not Kind.PARAMETER and (statement := self._statement(node)):
                blocks[-1].append(ast.fix_missing_locations(statement))
                blocks += [statement.body] if isinstance(statement, ast.For) else []
        if graph.results:
            blocks[0].append(ast.Return(self.expression(graph.results if is_tuple else graph.results[0])))
        return blocks[0]

    def _statement(self, node: Node) -> ast.stmt | None:
        match node.target, node.args:
            case "assert", (condition, message):
                return ast.Assert(self.expression(condition), ast.Constant(message))
            case "assign", (variable, value):
                return ast.Assign([self.expression(variable)], self.expression(value))
            case "setitem", (x, key, value):
                return ast.Assign([self._subscript(x, key)], self.expression(value))
            case "add_at", _:
                return ast.Expr(self._call(node))
        if not node.name:
            return None
        name = self.variables[node] = next(x for x in variants(node.name) if x not in self._taken)
        self._taken.add(name)
        if node.target == "for":
            return ast.For(ast.Name(name), self.expression(node.args[0]), [], [])
        return ast.Assign([ast.Name(name)], self._call(node))

    def expression(self, x: Any) -> ast.expr:
        match x:
            case Node():
                return ast.Name(self.variables.get(x, x.name)) if x.name else self._call(x)
            case tuple() | list():
                return (ast.Tuple if isinstance(x, tuple) else ast.List)(list(map(self.expression, x)))
            case slice():  # only whole axes come outside a subscript
                return ast.Call(ast.Name("slice"), [ast.Constant(None)], [])
            case torch.dtype():
                return ast.Attribute(ast.Name("tw"), str(x).removeprefix("torch."))
            case int() | float() if repr(x).startswith("-"):
                return ast.UnaryOp(ast.USub(), self.expression(-x))
            case float() if not math.isfinite(x):
                return ast.Attribute(ast.Name("math"), repr(x))
        return ast.Constant(x)

    def _subscript(self, x: Node, key: Any) -> ast.expr:
        def item(at: Any) -> ast.expr:
            if not isinstance(at, slice):
                return self.expression(at)
            return ast.Slice(
                *(None if n is None else self.expression(n) for n in (at.start, at.stop, at.step))
            )

        items = list(map(item, key if isinstance(key, tuple) else [key]))
        return ast.Subscript(self.expression(x), items[0] if len(items) == 1 else ast.Tuple(items))

    def _call(self, node: Node) -> ast.expr:
        if node.target == "getitem":
            return self._subscript(*node.args)
        args = list(map(self.expression, node.args))
        function: ast.expr = ast.Name(node.target)
        match node.kind, node.target:
            case Kind.OPERATOR, name:
                operator = getattr(ast, _OPERATORS.get(name, name.capitalize()))()
                if isinstance(operator, ast.cmpop):
                    return ast.Compare(args[0], [operator], args[1:])
                return ast.BinOp(args[0], operator, args[1]) if args[1:] else ast.UnaryOp(operator, args[0])
            case Kind.KEYWORD, "variable":
                return args[0]
            case Kind.KEYWORD, junction:
                return ast.BoolOp(ast.And() if junction == "and" else ast.Or(), args)
            case Kind.ATTRIBUTE, name:
                return ast.Attribute(args[0], name)
            case Kind.METHOD, name:
                function = ast.Attribute(args.pop(0), name)
            case Kind.FUNCTION, name:
                function = ast.Attribute(ast.Name("tw"), name)
        return ast.Call(function, args, [ast.keyword(k, self.expression(x)) for k, x in node.kwargs.items()])


class _Parentheses(ast.NodeTransformer):
    """Ruff keeps those that it is given, and `ast.unparse` chooses some badly."""

    def visit(self, node: ast.AST) -> ast.AST:
        match self.generic_visit(node):
            case ast.BinOp(ast.BinOp(_, ast.Mult() | ast.Div()) as left, ast.MatMult(), right):
                # Few readers know the precedence of @.
                return ast.BinOp(ast.Name(f"({ast.unparse(left)})"), ast.MatMult(), right)
            case ast.Assert(ast.BoolOp(ast.And(), terms), message):
                texts = (
                    f"({ast.unparse(x)})" if isinstance(x, ast.BoolOp) else ast.unparse(x) for x in terms
                )
                return ast.Assert(ast.Name(" and ".join(texts)), message)
            case ast.Return(ast.Tuple([_, _, *_] as items)):
                return ast.Return(ast.Name(", ".join(map(ast.unparse, items))))
        return node


def _text(node: ast.stmt) -> str:
    return ast.unparse(_Parentheses().visit(copy.deepcopy(node)))


def fits(statement: ast.stmt, depth: int) -> bool:
    return 4 * depth + len(_text(statement)) <= WIDTH


def _docstring(text: str) -> ast.stmt:
    """Ruff breaks no lines in a string."""
    wrapper = textwrap.TextWrapper(WIDTH - 10, break_long_words=False, break_on_hyphens=False)
    lines = [part for line in text.split("\n") for part in wrapper.wrap(line) or [""]]
    return ast.Expr(ast.Constant("\n    ".join(lines + [""] * (len(lines) > 1))))


def module(
    name: str, parameters: Sequence[str], returns: str, dynamic: Sequence[str], doc: str | None, body: Block
) -> str:
    """With the kernel, and the helpers that it calls."""
    decorator = f"@tw.jit(dynamic={' '.join(dynamic)!r})" if dynamic else "@tw.jit"
    start, end = f"def {name}({', '.join(parameters)}", f") -> {returns}:"
    head = start + "," * (len(start + end) > WIDTH) + end  # with that comma, Ruff gives each its own line
    kernel: Any = ast.parse("def _(): pass").body[0]
    kernel.body = [_docstring(doc), *body] if doc else body
    used = {node.id for node in ast.walk(kernel) if isinstance(node, ast.Name)}
    functions = [
        inspect.getsource(f) for key, f in inspect.getmembers(helpers, inspect.isfunction) if key in used
    ]
    code = "\n".join([*functions, decorator, head, _text(kernel).partition("\n")[2]])
    needs_math = any(isinstance(node, ast.Name) and node.id == "math" for node in ast.walk(ast.parse(code)))
    imports = "from typing import Annotated\n\nimport tilewright as tw\nfrom tilewright import Tensor\n"
    command = [find_ruff_bin(), "format", "--isolated", "--no-cache", f"--line-length={WIDTH}", "-"]
    return subprocess.check_output(
        command, input="import math\n" * needs_math + imports + code, encoding="utf-8"
    )
