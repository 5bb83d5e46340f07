"""Statements and a module as text, laid out as Ruff and Black would."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence

from tilewright.torch.compiler import helpers

WIDTH = 110
_INDENT = " " * 4
_SIMPLE_POWER = re.compile(r"(?<![\w.\])])([\w.]+) \*\* ([\w.]+)(?![\w.(\[])")


def _is_simple(bound: ast.expr | None) -> bool:
    return isinstance(
        bound.operand if isinstance(bound, ast.UnaryOp) else bound, ast.Name | ast.Constant | None
    )


class _Spelling(ast.NodeTransformer):
    """Puts text of our own, as a name, where `ast.unparse` would write something else."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str):
            return ast.Name(json.dumps(node.value, ensure_ascii=False))
        return ast.Name(repr(node.value).replace("e+", "e")) if isinstance(node.value, float) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.BinOp(ast.BinOp(_, ast.Mult() | ast.Div()) as left, ast.MatMult()):
                node.left = ast.Name(f"({ast.unparse(left)})")  # few readers know the precedence of @
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        self.generic_visit(node)
        match node.test:
            case ast.BoolOp(ast.And(), terms):
                texts = (
                    f"({ast.unparse(x)})" if isinstance(x, ast.BoolOp) else ast.unparse(x) for x in terms
                )
                node.test = ast.Name(" and ".join(texts))
        return node

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        if all(map(_is_simple, (node.lower, node.upper))):
            return node
        lower, upper, step = (ast.unparse(x) if x else "" for x in (node.lower, node.upper, node.step))
        return ast.Name(f"{lower} : {upper}".strip() + (f"{' ' * bool(upper)}: {step}" if step else ""))


def _text(node: ast.AST) -> str:
    text = ast.unparse(_Spelling().visit(ast.parse(ast.unparse(node))))
    if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple) and len(node.value.elts) > 1:
        text = f"return {text.removeprefix('return (')[:-1]}"
    return text if isinstance(node, ast.Assert) else _SIMPLE_POWER.sub(r"\1**\2", text)


def fits(statement: ast.stmt, depth: int) -> bool:
    return len(_INDENT * depth + _text(statement)) <= WIDTH


def _broken(node: ast.expr, depth: int) -> list[str]:
    """Within parentheses. Too long a line breaks before its last operator."""
    line = _INDENT * depth + _text(node)
    if len(line) <= WIDTH or not isinstance(node, ast.BinOp):
        return [line]
    tail = _text(ast.BinOp(ast.Name("_"), node.op, node.right)).removeprefix("_")
    return [line.removesuffix(tail), _INDENT * depth + tail.lstrip()] if line.endswith(tail) else [line]


def _wrapped(before: str, node: ast.expr | ast.keyword, after: str, depth: int) -> Iterator[str]:
    """Too long a call or list gets a line for each item."""
    if isinstance(node, ast.keyword):
        before, node = f"{before}{node.arg}=", node.value
    margin = _INDENT * depth
    line = margin + before + _text(node) + after
    items: Sequence[ast.expr | ast.keyword]
    match node:
        case ast.Call(ast.Attribute(ast.BinOp() as owner, method) as function, args, keywords) if (
            len(f"{margin}{before}{_text(function)}(") > WIDTH
        ):
            call = _text(ast.Call(ast.Name(method), args, keywords))
            yield from (f"{margin}{before}(", *_broken(owner, depth + 1), f"{margin}).{call}{after}")
            return
        case ast.Call(function, args, keywords) if len(line) > WIDTH and args:
            opening, items, closing = f"{_text(function)}(", [*args, *keywords], ")"
        case ast.List(items) | ast.Tuple(items) if len(line) > WIDTH:
            opening, closing = "[]" if isinstance(node, ast.List) else "()"
        case _ if len(line) > WIDTH and before:
            yield from (f"{margin}{before}(", *_broken(node, depth + 1), f"{margin}){after}")
            return
        case _:
            yield line
            return
    yield margin + before + opening
    for item in items:
        yield from _wrapped("", item, ",", depth + 1)
    yield margin + closing + after


def _lines(block: Sequence[ast.stmt], depth: int) -> Iterator[str]:
    for statement in block:
        match statement:
            case ast.For(target, values, body):
                yield f"{_INDENT * depth}for {_text(target)} in {_text(values)}:"
                yield from _lines(body, depth + 1)
            case ast.Assign([target], value) if not fits(statement, depth):
                yield from _wrapped(f"{_text(target)} = ", value, "", depth)
            case ast.Return(ast.expr() as value) if not fits(statement, depth):
                yield from _wrapped("return ", value, "", depth)
            case ast.Expr(value):
                yield from _wrapped("", value, "", depth)
            case _:
                yield _INDENT * depth + _text(statement)


def _docstring(text: str) -> Iterator[str]:
    text = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text.replace("\\", "\\\\"))
    text = re.sub(r'"(?=""|\Z)', r'\\"', text)
    lines = [
        part
        for line in f'"""{text}'.split("\n")
        for part in textwrap.wrap(line, WIDTH - len(_INDENT), break_long_words=False, break_on_hyphens=False)
        or [""]
    ]
    if len(lines) == 1 and len(lines[0]) <= WIDTH - len(_INDENT) - 3:
        yield f'{_INDENT}{lines[0]}"""'
    else:
        yield from ((_INDENT + line).rstrip() for line in (*lines, '"""'))


def module(
    name: str,
    parameters: Sequence[str],
    returns: str,
    dynamic: Collection[str],
    doc: str | None,
    body: Sequence[ast.stmt],
) -> str:
    lines = [f'@tw.jit(dynamic="{" ".join(dynamic)}")' if dynamic else "@tw.jit"]
    if len(head := f"def {name}({', '.join(parameters)}) -> {returns}:") <= WIDTH:
        lines.append(head)
    else:
        lines += [f"def {name}(", *(f"{_INDENT}{parameter}," for parameter in parameters), f") -> {returns}:"]
    lines += _docstring(doc) if doc else ()
    lines += _lines(body, 1)
    used = {node.id for node in ast.walk(ast.Module(list(body), [])) if isinstance(node, ast.Name)}
    functions = [
        inspect.getsource(f) for key, f in inspect.getmembers(helpers, inspect.isfunction) if key in used
    ]
    code = "\n\n".join([*functions, "\n".join(lines) + "\n"])
    needs_math = any(isinstance(node, ast.Name) and node.id == "math" for node in ast.walk(ast.parse(code)))
    imports = "from typing import Annotated\n\nimport tilewright as tw\nfrom tilewright import Tensor\n"
    return "import math\n" * needs_math + f"{imports}\n\n{code}"
