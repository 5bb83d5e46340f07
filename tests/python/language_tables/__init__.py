"""The rows of include/tilewright/dtypes.def and functions.def, which explain their columns."""

import ast
import importlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

ROOT = Path(__file__).parents[3]

erf = np.vectorize(math.erf, otypes=[np.float64])


def _arguments(text):
    """Those of a macro, from the text after its opening parenthesis."""
    arguments, depth = [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|[^"]', text):
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += token
    return [ast.literal_eval(x) if x.startswith('"') else x for x in map(str.strip, arguments)]


def _rows(file):
    """Each row's macro, and its columns by the names of that macro's parameters."""
    text = (ROOT / "include" / "tilewright" / file).read_text()
    columns = {macro: names.split(", ") for macro, names in re.findall(r"#define (\w+)\((.*?)\)", text)}
    for macro, rest in re.findall(r"^(TW_\w+)\((.*(?:\n .*)*)", text, re.MULTILINE):
        yield macro, dict(zip(columns[macro], _arguments(rest), strict=True))


TYPES = [
    SimpleNamespace(**row, type=getattr(importlib.import_module(row["library"]), row["name"]))
    for _, row in _rows("dtypes.def")
]


@dataclass(frozen=True)
class Function:
    name: str
    arity: int
    result: str
    doc: str
    numpy: str
    low: float
    high: float
    slack: str
    ulps: float | None

    def _evaluate(self, expression, operands):
        with np.errstate(all="ignore"):
            return eval(
                expression, {"np": np, "erf": erf, "math": math}, dict(zip("ab", operands, strict=False))
            )

    def reference(self, *operands):
        return self._evaluate(self.numpy, operands)

    def cancelled(self, *operands):
        return self._evaluate(self.slack, operands)

    @property
    def is_bounded(self):
        return self.low > -math.inf or self.high < math.inf

    def folded(self, x):
        """Source that brings the floats `x` within the range."""
        if self.low > -math.inf:
            x = f"abs({x}) + {self.low}" if self.low else f"abs({x})"
        return f"tw.minimum({x}, {self.high})" if self.high < math.inf else str(x)

    def fold(self, x):
        """The same, on an array."""
        return eval(self.folded("x"), {"tw": np, "x": x})


def _function(macro, row):
    implied = {
        "arity": 1,
        "result": macro.removeprefix("TW_").title(),
        "low": "-inf",
        "high": "inf",
        "slack": "0",
    }
    row = SimpleNamespace(**implied | row)
    ulps = float(row.ulps) if macro == "TW_REAL" else None
    return Function(
        row.name,
        int(row.arity),
        row.result,
        row.doc,
        row.numpy,
        float(row.low),
        float(row.high),
        row.slack,
        ulps,
    )


# Those of the language.
FUNCTIONS = [_function(macro, row) for macro, row in _rows("functions.def") if macro != "TW_PRIMITIVE"]
