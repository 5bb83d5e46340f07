"""What submitted Python may say, checked before any of it runs.

It shares a process with the code that judges and times it. So it may reach only its own library's functions,
and can neither change an object that is not its own nor keep anything from one call to the next.
"""

import ast
import builtins
import difflib
import io
import math
import symtable
import tokenize
from collections.abc import Collection, Iterator, Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

import tilewright as tw
from tilewright.agent.errors import Refused
from tilewright.language.dtypes import DTYPES, library


def _public(*owners: object) -> set[str]:
    return {name for owner in owners for name in dir(owner) if not name.startswith("_")}


def _words(text: str) -> set[str]:
    return set(text.split())


class Dialect(NamedTuple):
    noun: str
    modules: Mapping[str, Collection[str]]  # and the names that can be imported from each
    attributes: Collection[str]


_BUILTINS = _words(
    "abs all any bool dict divmod enumerate filter float int isinstance len list map max min object pow "
    "print range reversed round set slice sorted str sum tuple zip Ellipsis "
    "AssertionError Exception IndexError NotImplementedError TypeError ValueError"
)
_COMMON = {
    "math": _public(math),
    "typing": _words("Annotated Any Optional Tuple"),
    "__future__": {"annotations"},
}
_PLAIN = _public(math, list, int) | _COMMON["typing"] | _words("items keys values get itemsize")

LANGUAGE = set(tw.__all__) - _words(
    "ops random profile get_num_threads set_num_threads CompileError InternalError"
)
METHODS = _public(tw.Tensor) - {"item"}
KERNEL = Dialect("a kernel", _COMMON | {"tilewright": LANGUAGE}, _PLAIN | LANGUAGE | METHODS | {"indices"})

_IMPURE = _words(
    "load loadtxt genfromtxt fromfile fromregex memmap save savetxt savez savez_compressed tofile dump dumps "
    "ctypes data base setflags info test show_config show_runtime get_include "
    "seterr seterrcall setbufsize set_printoptions printoptions"
)
_NUMPY = {name for name in np.__all__ if not isinstance(vars(np).get(name, np), ModuleType)} & _public(np)
_NUMPY = (_NUMPY | {"linalg", "fft"}) - _IMPURE
_NARROW = {dtype.name for dtype in DTYPES if library(dtype) == "ml_dtypes"} | {"finfo"}
_NUMPY_MEMBERS = _public(np.ndarray, np.ufunc) | {*np.linalg.__all__, *np.fft.__all__} | {"eps", "tiny"}
REFERENCE = Dialect(
    "a reference",
    _COMMON | {"numpy": _NUMPY, "ml_dtypes": _NARROW},
    _PLAIN | _NUMPY | _NARROW | (_NUMPY_MEMBERS - _IMPURE),
)

_FORBIDDEN: dict[type[ast.AST], str] = {
    ast.ClassDef: "define a class",
    ast.AsyncFunctionDef: "use async",
    ast.Global: "use global",
    ast.Nonlocal: "use nonlocal",
    ast.Match: "use match",
    ast.NamedExpr: "use :=",
}
_CONSTANT = (ast.Constant, ast.Tuple, ast.Name, ast.Attribute, ast.UnaryOp, ast.BinOp)
_TYPE = (ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.BinOp, ast.BitOr, ast.Constant, ast.Load)
_MOST_OBJECTIONS = 8

_Objections = Iterator[tuple[ast.AST, str]]


def screen(source: str, dialect: Dialect, file: str) -> None:
    try:
        # Under another, what is read here as a comment could run as code.
        if tokenize.detect_encoding(io.BytesIO(source.encode()).readline)[0] != "utf-8":
            raise Refused(f"{file}:1: {dialect.noun} may not declare an encoding, or start with a BOM")
        tree = ast.parse(source, file)
        objections = list(_Screen(tree, symtable.symtable(source, file, "exec"), dialect).objections())
    except SyntaxError as error:
        text = (error.text or "").strip()
        raise Refused(f"{file}:{error.lineno or 1}: SyntaxError: {error.msg}\n    {text}".rstrip()) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Refused(f"{file} cannot be parsed: {error or 'it is nested too deeply'}") from None
    found = sorted({(getattr(node, "lineno", 1), what) for node, what in objections})[:_MOST_OBJECTIONS]
    if found:
        raise Refused("\n".join(f"{file}:{line}: {dialect.noun} may not {what}" for line, what in found))


def suggestion(name: str, choices: Collection[str]) -> str:
    near = difflib.get_close_matches(name, sorted(choices), n=3)
    return f" (the nearest: {', '.join(near)})" if near else ""


def _globals_read(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in scope.get_symbols() if each.is_global() and each.is_referenced())
    for child in scope.get_children():
        yield from _globals_read(child)


class _Screen:
    def __init__(self, tree: ast.Module, scope: symtable.SymbolTable, dialect: Dialect) -> None:
        self._tree, self._dialect = tree, dialect
        self._barred = set(_globals_read(scope)) & vars(builtins).keys() - _BUILTINS
        nodes = list(ast.walk(tree))
        self._bound = {n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}
        self._bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}

    def objections(self) -> _Objections:
        for name in self._bound & {"jit", "int", "float"}:  # which the top level is trusted to call
            yield self._tree, f"rebind `{name}`"
        for statement in self._tree.body:
            yield from self._top_level(statement)
        for node in ast.walk(self._tree):
            if what := _FORBIDDEN.get(type(node)):
                yield node, what
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield from self._import(node)
            elif isinstance(node, ast.Attribute):
                yield from self._attribute(node)
            elif isinstance(node, ast.Name) and (node.id in self._barred or node.id.startswith("__")):
                yield node, f"use `{node.id}`"
            elif isinstance(node, ast.arg) and node.annotation and self._dialect is KERNEL:
                yield from self._annotation(node.annotation)

    def _top_level(self, statement: ast.stmt) -> _Objections:
        values: list[ast.expr | None] = []
        if isinstance(statement, ast.FunctionDef):
            values = [*statement.args.defaults, *statement.args.kw_defaults]
            if statement.name == "example_inputs":
                yield statement, "define example_inputs, which is written from the specification"
            for decorator in statement.decorator_list:
                if ast.unparse(getattr(decorator, "func", decorator)).rpartition(".")[2] != "jit":
                    yield decorator, "use a decorator other than tw.jit"
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr):
            values = [statement.value]
        elif not isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef):
            yield statement, "have anything but imports, functions and constants at the top level"
        for value in filter(None, values):
            if not all(_is_constant(node) for node in ast.walk(value) if isinstance(node, ast.expr)):
                yield value, "keep anything but numbers, strings and tuples in a global or a default"

    def _import(self, node: ast.Import | ast.ImportFrom) -> _Objections:
        modules = self._dialect.modules
        allowed = ", ".join(sorted(modules.keys() - {"__future__"}))
        for alias in node.names:
            module = alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
            if module not in modules:
                yield node, f"import {module}: only {allowed}"
            elif isinstance(node, ast.ImportFrom) and alias.name not in modules[module]:
                yield node, f"import {alias.name} from {module}{suggestion(alias.name, modules[module])}"
            elif isinstance(node, ast.ImportFrom) and alias.asname:
                yield node, f"import {alias.name} under another name"

    def _attribute(self, node: ast.Attribute) -> _Objections:
        if not isinstance(node.ctx, ast.Load):
            yield node, f"change the attribute `.{node.attr}`"
        elif node.attr not in self._dialect.attributes:
            near = suggestion(node.attr, self._dialect.attributes)
            yield node, f"use `.{node.attr}`, which is not among the operations that it has{near}"

    def _annotation(self, annotation: ast.expr) -> _Objections:
        """tw.jit evaluates an annotation that is a string, which would then run unscreened."""
        nodes = list(ast.walk(annotation))
        shapes = [
            shape
            for node in nodes
            if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple)
            if ast.unparse(node.value).rpartition(".")[2] == "Annotated"
            for shape in node.slice.elts[1:]
        ]
        for node in nodes:
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in shapes
            is_alias = isinstance(node, ast.Name) and node.id in self._bound
            if is_text or is_alias or not isinstance(node, _TYPE):
                yield annotation, "have a quoted, computed or aliased annotation: write the type out"


def _is_constant(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in {"int", "float", *(f"math.{name}" for name in _public(math))}
    return isinstance(node, _CONSTANT)
