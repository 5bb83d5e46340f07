"""From a code object to its syntax tree and back."""

import __future__

import ast
import copy
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from tilewright.language.rewriting.scopes import Function

# No identifiers, so that they cannot be names of the user's.
RUNTIME = ".tw"
FRAME = ".frame"

# These, and how a method is loaded, depend on what else was compiled with the function.
_INCIDENTAL = {"NOP", "PUSH_NULL", "EXTENDED_ARG", "RESUME"}


class Unavailable(Exception):
    """Why a function cannot be rewritten."""


class Definition(NamedTuple):
    node: Function
    owner: str | None  # the class around it, which private names are mangled with


class _Step(NamedTuple):
    end: tuple[int, int]
    operation: str
    argument: object


def _definitions(node: ast.AST, owner: str | None) -> Iterator[Definition]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield Definition(child, owner)
        yield from _definitions(child, child.name if isinstance(child, ast.ClassDef) else owner)


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> list[Definition]:
    try:
        return list(_definitions(ast.parse(text), None))
    except (SyntaxError, ValueError):
        return []


def _first_line(node: Function) -> int:
    return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))


def _only_code(code: CodeType) -> CodeType:
    (inner,) = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return inner


def compile_like(original: CodeType, definition: Definition) -> CodeType:
    """The definition's code, with the names that `original` finds in cells, and RUNTIME, left free."""
    node = copy.copy(definition.node)
    # Defaults, annotations and decorators have been evaluated already, and live in the function object.
    node.args = copy.deepcopy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list, node.returns = ".function", [], None
        vars(node)["type_params"] = []
    free = [RUNTIME, *original.co_freevars]
    owner = definition.owner or "_"  # a class of this name mangles nothing
    scope = "pass" if owner in free else f"global {owner}"
    module: Any = ast.parse(f"def outer():\n {scope}\n class {owner}: pass")
    module.body[0].args.args = [ast.arg(name) for name in free]
    module.body[0].body[1].body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
    flags = original.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), original.co_filename, "exec", flags, dont_inherit=True)
    return _only_code(_only_code(_only_code(code)))


def _steps(code: CodeType) -> Iterator[_Step]:
    count = code.co_argcount + code.co_kwonlyargcount
    yield _Step((0, 0), "parameters", code.co_varnames[:count])
    instructions = list(dis.get_instructions(code))
    for instruction, following in zip(instructions, [*instructions[1:], instructions[-1]], strict=True):
        # Where a call's keywords are said to be depends on how its method is loaded.
        is_keywords = instruction.opname == "KW_NAMES" or following.opname == "CALL_KW"
        at, argument = (following if is_keywords else instruction).positions, instruction.argval
        if instruction.opcode in dis.hasconst:
            argument = code.co_consts[instruction.arg or 0]
        if isinstance(argument, CodeType):
            yield from (step for step in _steps(argument) if step.operation != "parameters")
        elif at and at.end_lineno and instruction.opname not in _INCIDENTAL:
            if instruction.opcode in dis.hasjrel or (isinstance(argument, str) and "<locals>" in argument):
                argument = None
            yield _Step(
                (at.end_lineno, at.end_col_offset or 0),
                instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
                argument if isinstance(argument, frozenset) else repr(argument),
            )


def _is_source_of(code: CodeType, definition: Definition) -> bool:
    try:
        written, loaded = set(_steps(compile_like(code, definition))), set(_steps(code))
    except SyntaxError:
        return False
    if not any("@py" in str(step.argument) for step in loaded):
        return written == loaded
    # pytest has rewritten the assertions. Of those, only the names and the comparisons can be recognised.
    spans = [
        ((node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0))
        for node in ast.walk(definition.node)
        if isinstance(node, ast.Assert)
    ]
    asserted = {step for step in written | loaded if any(start < step.end <= end for start, end in spans)}
    kinds = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "COMPARE_OP", "BINARY_OP")
    recognisable = {step[1:] for step in written & asserted if step.operation in kinds}
    return written - asserted == loaded - asserted and recognisable <= {step[1:] for step in loaded}


def find(code: CodeType) -> Definition:
    """A copy of the definition that `code` was compiled from."""
    text = ""
    for reread in False, True:
        if reread:
            linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename))
        for node, owner in _parse(text):
            if _first_line(node) == code.co_firstlineno and _is_source_of(code, Definition(node, owner)):
                return Definition(copy.deepcopy(node), owner)
    if text:
        raise Unavailable("its file no longer has the source that it was loaded from: import it again")
    raise Unavailable("its source is needed, which Python did not keep: define it in a file or a notebook")
