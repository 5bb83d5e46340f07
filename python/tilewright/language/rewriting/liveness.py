"""Which variables may still be read. Only those are carried round a loop or out of a branch.

The others are unbound there, so a name that is missed here gives an error and never a stale value.
"""

import ast
from typing import NamedTuple

from tilewright.language.rewriting.scopes import Function, bound, captured, read, within

Names = frozenset[str]


class Needs(NamedTuple):
    """The variables that are needed after a statement, by the way in which it ends."""

    normally: Names
    on_break: Names
    on_continue: Names


class Liveness:
    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.stmt, Needs] = {}
        self.each_iteration: dict[ast.stmt, Names] = {}  # of a loop: before an iteration, or after its end
        inner = [node for node in within(function.body) if isinstance(node, Function)]
        # A closure may be called at any time.
        self._always = Names().union(*map(captured, inner))
        self._block(function.body, Needs(Names(), Names(), Names()))

    def _block(self, block: list[ast.stmt], needs: Needs) -> Names:
        for statement in reversed(block):
            needs = self.after[statement] = Needs(*(names | self._always for names in needs))
            needs = needs._replace(normally=self._before(statement, needs))
        return needs.normally

    def _before(self, node: ast.stmt, needs: Needs) -> Names:
        match node:
            case ast.Break():
                return needs.on_break
            case ast.Continue():
                return needs.on_continue
            case ast.Return():
                return Names(read(node))
            case ast.If():
                return self._block(node.body, needs) | self._block(node.orelse, needs) | read(node.test)
            case ast.For() | ast.While():
                return self._loop(node, needs)
            case ast.With():
                return self._block(node.body, needs) | read(*node.items)
            case ast.Try() | ast.TryStar() | ast.Match():
                # Control may pass from anywhere in one of their blocks to another.
                everything = Needs(*(names | read(node) for names in needs))
                for part in node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()):
                    for field in "body", "orelse", "finalbody":
                        self._block(getattr(part, field, []), everything)
                return Names().union(*everything)
            case ast.Assign():
                return (needs.normally - bound(node.targets)) | read(node)
            case ast.AnnAssign(value=ast.expr()) | ast.FunctionDef():
                return (needs.normally - bound([node])) | read(node)
        return needs.normally | read(node)

    def _loop(self, loop: ast.For | ast.While, needs: Needs) -> Names:
        head = self._block(loop.orelse, needs)
        targets = [loop.target] if isinstance(loop, ast.For) else []
        head |= read(*targets) if isinstance(loop, ast.For) else read(loop.test)
        for _ in range(
            2
        ):  # the second pass records, for the body, what the first found that an iteration needs
            head |= self._block(loop.body, Needs(head, needs.normally, head)) - bound(targets)
        self.each_iteration[loop] = head | needs.normally | self._always
        return head | read(loop.iter) if isinstance(loop, ast.For) else head
