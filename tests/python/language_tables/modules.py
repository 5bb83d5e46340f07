"""The Python that comes from the tables. It is checked in, as plain source, for editors and type checkers."""

import json
import re

from . import FUNCTIONS, ROOT, TYPES

LANGUAGE = ROOT / "python" / "tilewright" / "language"


def _lines(items):
    return "".join(f"    {item},\n" for item in items)


def _quoted(names):
    return _lines(map(json.dumps, names))


def _sorted(names):
    """As Ruff sorts `__all__`: float8 before float16."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(4), name))


def _functions():
    parts = [f"__all__ += [\n{_quoted(_sorted(function.name for function in FUNCTIONS))}]\n"]
    for function in FUNCTIONS:
        operands = ["x"] if function.arity == 1 else ["a", "b"]
        values = ", ".join(f"value({x})" for x in operands)
        parts.append(
            f"def {function.name}({', '.join(f'{x}: Operand' for x in operands)}, /) -> Tensor:\n"
            f'    ""{json.dumps(function.doc, ensure_ascii=False)}""\n'
            f"    return Tensor(_core.functions.{function.name}({values}))\n"
        )
    return "\n\n".join(parts)


def _types():
    variables = {row.name: "bool_" if row.kind == "Bool" else row.name for row in TYPES}
    floats = [row.name for row in TYPES if row.kind == "Float"]
    constants = "".join(
        f"{variables[row.name]}: DType = np.dtype({row.library.replace('numpy', 'np')}.{row.name})\n"
        for row in TYPES
    )
    return (
        f"__all__ = [\n{_quoted(_sorted(variables.keys() & variables.values()))}]\n\n{constants}\n"
        f"DTYPES = (\n{_lines(variables.values())})\n"
        f"IntegerName: TypeAlias = Literal[\n{_quoted(name for name in variables if name not in floats)}]\n"
        f"FloatName: TypeAlias = Literal[\n{_quoted(floats)}]\n"
    )


def up_to_date():
    """Each module's path, and the text that it should have."""
    for module, table, write in ("elementwise", "functions", _functions), ("dtypes", "dtypes", _types):
        path = LANGUAGE / f"{module}.py"
        mark = f"# `make format` writes the rest of this file from include/tilewright/{table}.def.\n"
        by_hand, _ = path.read_text().split(mark)
        yield path, f"{by_hand}{mark}\n{write()}"
