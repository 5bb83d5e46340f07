"""Rewrites the expressions in which Python would ask for a truth value, and calls."""

import ast
from typing import Any

from tilewright.language.rewriting.scopes import within
from tilewright.language.rewriting.source import RUNTIME


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def constant(value: Any) -> ast.Constant:
    return ast.Constant(value)


def call(owner: str, method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(load(owner), method, ast.Load()), list(arguments), [])


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def later(body: ast.expr, *parameters: str) -> ast.Lambda:
    return ast.Lambda(signature(*parameters), body)


def _can_wait(*nodes: ast.expr) -> bool:
    """Whether the expressions mean the same inside a lambda."""
    return not any(
        isinstance(n, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await) for n in within(nodes)
    )


class Expressions(ast.NodeTransformer):
    """The functions that the result calls are those of tilewright.language.control.hooks."""

    def __init__(self, first_parameter: str | None) -> None:
        self._first_parameter = first_parameter

    def expression(self, node: ast.expr) -> ast.expr:
        rewritten: ast.expr = self.visit(node)
        return ast.copy_location(rewritten, node)

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_wait(*node.values[1:]):
            return self._short_circuit(node, [self.condition(operand) for operand in node.values])
        return ast.copy_location(call(RUNTIME, "truth", self.expression(node)), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_wait(*node.values[1:]):
            return self.generic_visit(node)
        return self._short_circuit(node, [self.expression(operand) for operand in node.values])

    def _short_circuit(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        hook, result = "both" if isinstance(node.op, ast.And) else "either", operands.pop()
        for operand in reversed(operands):
            result = call(RUNTIME, hook, operand, later(result))
        return ast.copy_location(result, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return ast.copy_location(call(RUNTIME, "negation", self.condition(node.operand)), node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_wait(node.body, node.orelse):
            return self.generic_visit(node)
        arms = [later(self.expression(arm)) for arm in (node.body, node.orelse)]
        return ast.copy_location(call(RUNTIME, "select", self.condition(node.test), *arms), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1 or not _can_wait(*node.comparators[1:]):
            return self.generic_visit(node)
        # `a < b < c` is `(lambda left, middle: left < middle and middle < c)(a, b)`.
        first = ast.Compare(load(".left"), node.ops[:1], [load(".middle")])
        rest = ast.copy_location(ast.Compare(load(".middle"), node.ops[1:], node.comparators[1:]), node)
        body = call(RUNTIME, "both", first, later(self.expression(rest)))
        operands = [self.expression(node.left), self.expression(node.comparators[0])]
        return ast.copy_location(ast.Call(later(body, ".left", ".middle"), operands, []), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node, self._first_parameter:
            case ast.Call(func=ast.Name(id="super"), args=[]), str(first):
                node.args = [load("__class__"), load(first)]  # it would look for them in a block's frame
        self.generic_visit(node)
        node.func = ast.copy_location(call(RUNTIME, "callee", node.func), node.func)
        return node
