"""The small mistakes that a kernel's author might have made."""

import ast
import copy
from collections.abc import Iterator
from typing import NamedTuple

_OPERATORS: dict[type[ast.AST], type[ast.operator]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv,
    ast.Pow: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.BitXor: ast.BitAnd,
    ast.LShift: ast.RShift,
    ast.RShift: ast.LShift,
}
_COMPARISONS: dict[type[ast.AST], type[ast.cmpop]] = {
    ast.Lt: ast.GtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
_PAIRS = (
    "sum:mean max:min maximum:minimum argmax:argmin sqrt:rsqrt sin:cos floor:ceil any:all zeros:ones "
    "zeros_like:ones_like logical_and:logical_or sigmoid:tanh silu:gelu relu:abs exp:softplus log:log1p"
)
_FUNCTIONS = {a: b for pair in _PAIRS.split() for a, b in (pair.split(":"), pair.split(":")[::-1])}
_FUNCTIONS |= {"round": "floor", "erf": "tanh", "logsumexp": "max", "softmax": "cumsum", "cumsum": "softmax"}


class Mutation(NamedTuple):
    line: int
    old: str
    new: str
    place: int  # in a walk of the tree
    replacement: ast.AST

    def __str__(self) -> str:
        return f"line {self.line}: {self.old} -> {self.new}"

    def apply(self, source: str) -> str:
        tree = ast.parse(source)
        target, replacement = list(ast.walk(tree))[self.place], self.replacement

        class Replace(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                return replacement if node is target else self.generic_visit(node)

        return ast.unparse(ast.fix_missing_locations(Replace().visit(tree)))


def mutations(source: str, only: str | None = None) -> list[Mutation]:
    """In the function `only`, or in all. Annotations, decorators and assertions compute nothing."""
    nodes = list(ast.walk(ast.parse(source)))
    inert: list[ast.AST] = [node for node in nodes if isinstance(node, ast.Assert | ast.arguments)]
    for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
        inert += [*function.decorator_list, *filter(None, [function.returns])]
        inert += [function] * (only not in (None, function.name))
    skipped = {node for root in inert for node in ast.walk(root)}
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    def quoted(node: ast.AST) -> str:
        """A number alone does not say which one is meant."""
        if not isinstance(node, ast.Constant):
            return _short(node)
        around = parents[node]
        while isinstance(around, ast.UnaryOp):
            around = parents[around]
        return f"in {_short(around)}, {_short(node)}"

    return [
        Mutation(node.lineno, quoted(node), _short(variant), place, variant)
        for place, node in enumerate(nodes)
        if isinstance(node, ast.expr | ast.stmt) and node not in skipped
        for variant in _variants(node)
    ]


def _short(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return text if len(text) < 80 else f"{text[:37]} ... {text[-37:]}"


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _variants(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.BinOp(op=ast.MatMult()):
            yield _with(node, right=ast.UnaryOp(ast.USub(), node.right))
        case ast.BinOp() | ast.AugAssign() if type(node.op) in _OPERATORS:
            yield _with(node, op=_OPERATORS[type(node.op)]())
        case ast.Compare(ops=[comparison]) if type(comparison) in _COMPARISONS:
            yield _with(node, ops=[_COMPARISONS[type(comparison)]()])
        case ast.UnaryOp(op=ast.USub() | ast.Invert()) if not isinstance(node.operand, ast.Constant):
            yield node.operand
        case ast.Attribute() if node.attr in _FUNCTIONS:
            yield _with(node, attr=_FUNCTIONS[node.attr])
        case ast.Call(func=ast.Attribute(attr="where"), args=[condition, a, b]):
            yield _with(node, args=[condition, b, a])
        case ast.Constant(value=bool(flag)):
            yield ast.Constant(not flag)
        case ast.Constant(value=int(number)):
            yield ast.Constant(number - 1 if number > 1 else number + 1)
        case ast.Constant(value=float(real)):
            yield ast.Constant(real * 2 or 1.0)
