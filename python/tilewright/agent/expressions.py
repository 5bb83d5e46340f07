"""Integer expressions in an operator's sizes, such as `d // 2` or `k <= s`."""

import ast
from collections.abc import Mapping
from typing import Annotated, TypeAlias

from pydantic import AfterValidator

_LONGEST = 200
_FUNCTIONS = {"min": min, "max": max}
_NODES = (
    *(ast.Expression, ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.USub, ast.And, ast.Or),
    *(ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq),
)


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS and len(node.args) > 1
    return type(node.value) is int if isinstance(node, ast.Constant) else isinstance(node, _NODES)


def normalised(expression: str | int) -> str | int:
    """In one spelling, which is safe to evaluate and to put in source."""
    text = str(expression).strip()
    if len(text) > _LONGEST:
        raise ValueError(f"an expression may have at most {_LONGEST} characters")
    try:
        tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError):
        raise ValueError(f"{text!r} is not an expression") from None
    if not all(map(_is_allowed, ast.walk(tree))):
        raise ValueError(f"{text!r} may hold only sizes, integers, + - * // %, comparisons, min and max")
    if len(text := ast.unparse(tree)) > _LONGEST:  # it is checked again whenever it is read back
        raise ValueError(
            f"an expression may have at most {_LONGEST} characters, with spaces around operators"
        )
    return int(text) if text.removeprefix("-").isdecimal() else text


Expression: TypeAlias = Annotated[str | int, AfterValidator(normalised)]


def names(expression: Expression) -> set[str]:
    nodes = list(ast.walk(ast.parse(str(expression))))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def evaluate(expression: Expression, sizes: Mapping[str, int]) -> int:
    if unknown := sorted(names(expression) - sizes.keys()):
        known = ", ".join(sizes) or "none"
        raise ValueError(f"{expression!r} uses {unknown[0]!r}, which is not among the sizes ({known})")
    try:
        return int(eval(str(expression), {"__builtins__": _FUNCTIONS}, dict(sizes)))
    except ZeroDivisionError:
        raise ValueError(f"{expression!r} divides by zero at {spell(sizes)}") from None
    except TypeError:
        raise ValueError(f"{expression!r} calls min or max, so no size may have that name") from None


def spell(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items()) or "the static sizes"
