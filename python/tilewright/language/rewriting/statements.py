"""Rewrites a function, so that each block under a condition or in a loop is a function for us to call.

def f(x, n):                def f(x, n):
    if n > 0:                   with Frame(lambda: (x, n)) as frame:
        return x                    def then(): frame.return_(x)
    x = x + 1                       frame.if_(site, truth(n > 0), then, None)
    return x                        def rest():
                                        nonlocal x
                                        x = x + 1
                                        frame.return_(x)
                                    frame.unless_jumped(site, rest)
                                return frame.result
"""

import ast
import functools
from types import CodeType
from typing import Any, NamedTuple

from tilewright.language.rewriting import source
from tilewright.language.rewriting.expressions import Expressions, call, constant, later, load, signature
from tilewright.language.rewriting.liveness import Liveness, Names
from tilewright.language.rewriting.scopes import bound, declared, jumps, parameters, read, within
from tilewright.language.rewriting.source import FRAME, RUNTIME, Unavailable

_JUMPS = {ast.Break: "break", ast.Continue: "continue", ast.Return: "return"}


class Site(NamedTuple):
    """What is known of a loop or a branch before it is traced."""

    rebound: Names
    needed: Names  # of those: after it
    needed_again: Names  # after a jump out of a branch; before an iteration of a loop, or after the loop
    jumps: Names  # "break", "continue" and "return", if they leave the block


def _obstacle(function: ast.FunctionDef) -> str | None:
    """What would change its meaning if the function's blocks were functions."""
    for node in within(function.body):
        match node:
            case ast.Yield() | ast.YieldFrom():
                return "it is a generator"
            case ast.Try() | ast.TryStar() if (node.finalbody or node.orelse) and jumps([node]):
                return "it has a return, break or continue in a try with else or finally"
            case ast.Call(func=ast.Name(id="locals" | "eval" | "exec" as name)):
                return f"it calls {name}()"
    return None


def _at(node: ast.stmt, *generated: ast.stmt | ast.expr) -> list[ast.stmt]:
    """Statements that stand on the first line of `node`."""
    statements = [ast.Expr(item) if isinstance(item, ast.expr) else item for item in generated]
    for statement in statements:
        statement.lineno = statement.end_lineno = node.lineno
        statement.col_offset = statement.end_col_offset = node.col_offset
    return statements


class _Function(Expressions):
    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        super().__init__(next(iter(parameters(function)), None))

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return node  # a lambda could not see the names of a class body; methods are rewritten when called

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if not _obstacle(node):
            node.body = _Body(node).rewrite()
        return node


class _Body(_Function):
    def __init__(self, function: ast.FunctionDef) -> None:
        super().__init__(function)
        self._function = function
        self._liveness = Liveness(function)
        self._globals = declared(within(function.body), ast.Global)
        self._nonlocals = declared(within(function.body), ast.Nonlocal)
        self._own = (bound(function.body) | set(parameters(function))) - self._globals - self._nonlocals
        self._shared = declared(ast.walk(function), ast.Nonlocal)  # any call may rebind these

    def rewrite(self) -> list[ast.stmt]:
        function = self._function
        body = self._block([*function.body, *_at(function, ast.Return(None))])
        variables = later(ast.Tuple([load(name) for name in sorted(self._own)], ast.Load()))
        frame = ast.withitem(call(RUNTIME, "Frame", variables), ast.Name(FRAME, ast.Store()))
        result = ast.Return(ast.Attribute(load(FRAME), "result", ast.Load()))
        # Never reached. It makes the names that only the blocks bind local to this function.
        declaration = [ast.Delete([ast.Name(name, ast.Del())]) for name in sorted(self._own)]
        return _at(function, *self._declare(self._nonlocals), ast.With([frame], body), result, *declaration)

    def _declare(self, nonlocals: set[str]) -> list[ast.stmt]:
        outer: list[ast.stmt] = [ast.Nonlocal(sorted(nonlocals))] if nonlocals else []
        return [*outer, ast.Global(sorted(self._globals))] if self._globals else outer

    def _site(self, last: ast.stmt, parts: list[Any], leaving: list[ast.stmt]) -> ast.expr:
        """Of a region that holds `parts`, ends where `last` does, and is left by the jumps in `leaving`."""
        rebound, kinds = Names((bound(parts) | self._shared) & self._own), jumps(leaving)
        after = self._liveness.after.get(last)
        needed = again = Names()
        if after:
            needed = after.normally
            again |= after.on_break if ast.Break in kinds else Names()
            again |= after.on_continue if ast.Continue in kinds else Names()
        if isinstance(last, ast.For | ast.While) and leaving is last.body:
            again = self._liveness.each_iteration[last]
            needed |= read(*last.orelse)
        fields = rebound, needed & rebound, again & rebound, Names(_JUMPS[kind] for kind in kinds)
        return call(RUNTIME, "Site", *map(constant, fields))

    def _closure(self, name: str, block: list[ast.stmt], *arguments: str) -> ast.FunctionDef:
        """Defines a function that runs the block, with this function's variables."""
        declarations = self._declare(bound(block) - self._globals)
        body = [*declarations, *self._block(block)] or [ast.Pass()]
        return ast.FunctionDef(name, signature(*arguments), body, [])

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for position, node in enumerate(block):
            rest, may_jump = block[position + 1 :], jumps([node])
            if may_jump and rest and type(node) not in _JUMPS:
                guard = call(FRAME, "unless_jumped", self._site(rest[-1], rest, [node, *rest]), load(".rest"))
                return [*result, *self._statement(node), *_at(node, self._closure(".rest", rest), guard)]
            result += self._statement(node)
            if may_jump:
                break
        return result

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Return():
                return _at(node, call(FRAME, "return_", self.expression(node.value or constant(None))))
            case ast.Break() | ast.Continue():
                return _at(node, call(FRAME, f"{_JUMPS[type(node)]}_"))
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(value=None):
                return _at(node, ast.Pass())
            case ast.AnnAssign(value=ast.expr() as value):  # a nonlocal name cannot be annotated
                return self._statement(ast.copy_location(ast.Assign([node.target], value), node))
            case ast.Assert():
                return self._assert(node)
            case ast.If():
                site = self._site(node, [*node.body, *node.orelse], [node])
                branch = call(FRAME, "if_", site, self.condition(node.test), load(".then"), load(".else"))
                return _at(
                    node, self._closure(".then", node.body), self._closure(".else", node.orelse), branch
                )
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.With() | ast.Try() | ast.TryStar() | ast.Match():
                return [self._compound(node)]
        return [self.visit(node), *_at(node, call(RUNTIME, "check_effects"))]

    def _assert(self, node: ast.Assert) -> list[ast.stmt]:
        parts: list[ast.expr] = [node.msg] if node.msg else [constant(f"assert {ast.unparse(node.test)}")]
        if isinstance(node.msg, ast.JoinedStr):  # run-time integers are filled in when it fails
            parts = [
                part.value
                if isinstance(part, ast.FormattedValue) and part.conversion == -1 and not part.format_spec
                else ast.copy_location(ast.JoinedStr([part]), node.msg)
                for part in node.msg.values
            ]
        message = later(self.expression(ast.copy_location(ast.List(parts, ast.Load()), node)))
        return _at(node, call(RUNTIME, "assert_", self.condition(node.test), message))

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        head = node.target if isinstance(node, ast.For) else node.test
        site = self._site(node, [head, *node.body], node.body)
        otherwise = self._site(node, node.orelse, [node]) if node.orelse else constant(None)
        if isinstance(node, ast.For):
            block = [*_at(node, ast.Assign([node.target], load(".item"))), *node.body]
            method, source = "for_", self._items(node.iter)
            closures = [self._closure(".iteration", block, ".item")]
        else:
            method, source = "while_", load(".test")
            test = self._closure(".test", [])
            test.body = [*self._declare(bound([head]) - self._globals), ast.Return(self.condition(head))]
            closures = [self._closure(".iteration", node.body, ".item"), test]
        loop = call(RUNTIME, method, load(FRAME), site, source, load(".iteration"))
        end = call(FRAME, "end_loop", otherwise, load(".else"))
        return _at(node, *closures, self._closure(".else", node.orelse), loop, end)

    def _items(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id="reversed") as function, args=[ast.Call() as items], keywords=[]):
                return ast.copy_location(call(RUNTIME, "backwards", function, self.expression(items)), node)
        return self.expression(node)

    def _compound(self, node: ast.With | ast.Try | ast.TryStar | ast.Match) -> ast.stmt:
        handlers = getattr(node, "handlers", [])
        for part in node, *handlers, *getattr(node, "cases", ()):
            for field in "body", "orelse", "finalbody":
                if hasattr(part, field):
                    setattr(part, field, self._block(getattr(part, field)))
        if isinstance(node, ast.With):
            node.items = [self.visit(item) for item in node.items]
        elif isinstance(node, ast.Match):
            node.subject = self.expression(node.subject)
        elif handlers:
            caught = ast.Tuple([handler.type or load("BaseException") for handler in handlers], ast.Load())
            node.body = _at(
                node, ast.With([ast.withitem(call(RUNTIME, "catching", later(caught)))], node.body)
            )
        return node


def _named(code: CodeType, name: str, qualified: str) -> CodeType:
    """With the user's name on each function that stands for a piece of the user's."""
    if not code.co_name.startswith("."):
        name, qualified = code.co_name, f"{qualified}.<locals>.{code.co_name}"
    inner = tuple(_named(c, name, qualified) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_name=name, co_qualname=qualified, co_consts=inner)


@functools.lru_cache(maxsize=1024)
def _rewrite(code: CodeType, _file: str) -> CodeType:
    definition = source.find(code)
    node = definition.node
    if isinstance(node, ast.Lambda):
        node.body = _Function(node).expression(node.body)
    elif obstacle := _obstacle(node):
        raise Unavailable(obstacle)
    else:
        node.body = _Body(node).rewrite()
    return _named(source.compile_like(code, definition), code.co_name, code.co_qualname)


def rewrite(code: CodeType) -> CodeType:
    """Code of the same meaning, which finds the hooks in the free variable RUNTIME. May raise Unavailable."""
    return _rewrite(code, code.co_filename)  # code objects from different files may be equal
