"""The body of a kernel as it is being written: values, their types and sizes, and lines of source."""

import itertools
import keyword
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilewright.torch.compiler import helpers

# An int, or a SymPy expression in PyTorch's symbols.
Size: TypeAlias = Any

STORAGE = (torch.bfloat16, torch.float16)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPES = (torch.bool, *INTEGERS, *STORAGE, torch.float32, torch.float64)
NATURAL = 0, math.inf  # the limits of positions
# What a kernel's source may refer to, besides its own variables.
RESERVED = frozenset({"slice", "range", "reversed", "min", "max", "Annotated", *vars(helpers)})

_INFIX = {
    "Add": " + ",
    "Mul": " * ",
    "FloorDiv": " // ",
    "CleanDiv": " // ",
    "Mod": " % ",
    "PythonMod": " % ",
    "IntTrueDiv": " / ",
    "FloatTrueDiv": " / ",
    "FloatPow": " ** ",
}


class Unsupported(Exception):
    """This operation stays with PyTorch, for the reason given."""


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


def example_of(number: Any) -> Any:
    """What a number that may be symbolic was in the call that is being traced."""
    return number.node.hint if hasattr(number, "node") else number


def size_of(size: int | torch.SymInt | torch.SymFloat) -> Size:
    if isinstance(size, int):
        return size
    # Guards may leave an expression, such as n // 4, no value but 1. Only a static 1 broadcasts.
    if isinstance(size, torch.SymInt) and size.node.hint == 1 and statically_known_true(size == 1):
        return 1
    expression = size.node.expr
    return int(expression) if expression.is_Integer else expression


def shape_of(tensor: torch.Tensor) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.shape))


def is_float(x: Any) -> bool:
    """Whether a number, maybe a symbolic one, is a float to Python."""
    return isinstance(x, float) or not (isinstance(x, int) or x.is_integer)


def _float(x: float) -> str:
    return repr(x) if math.isfinite(x) else f"{'-' * (x < 0)}math.{abs(x)}"


def spell(dtype: torch.dtype) -> str:
    return str(dtype).replace("torch", "tw")


def computed_in(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in STORAGE else dtype


def in_parentheses(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. In an f-string it is its code, which binds as tightly as a name."""

    code: str
    shape: tuple[Size, ...]
    dtype: torch.dtype
    # As in Inductor, a chain of 16-bit arithmetic stays in float32 until its rounding would show.
    wide: bool = False
    # What this is a reshape of. ATen flattens batches around a product, which would hide their axes.
    unflattened: "Value | None" = None
    # What this is a basic subscript of, so that a further one can join it.
    subscripted: tuple[str, tuple[str, ...]] | None = None
    # What this is a broadcast of.
    unexpanded: "Value | None" = None
    # Bounds on its items, other than NaN.
    limits: tuple[float, float] = (-math.inf, math.inf)

    def __str__(self) -> str:
        return self.code

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        need(self.rank > 0, "it has an axis of a scalar")
        return dim % self.rank

    def rounded(self) -> "Value":
        """With exactly the bits that PyTorch would give it."""
        return Value(f"{self}.astype({spell(self.dtype)})", self.shape, self.dtype) if self.wide else self

    def to(self, dtype: torch.dtype) -> str:
        """Ready for arithmetic whose result is a `dtype`."""
        held, wanted = computed_in(self.dtype) if self.wide else self.dtype, computed_in(dtype)
        return self.code if held == wanted else f"{self}.astype({spell(wanted)})"

    def moved(self, code: str, shape: Sequence[Size]) -> "Value":
        """Some of the same items, in other places."""
        return Value(code, tuple(shape), self.dtype, self.wide, limits=self.limits)


@dataclass
class _Line:
    defines: str | None  # None if it always stays
    text: str


@dataclass
class Writer:
    dtypes: ClassVar[tuple[torch.dtype, ...]] = DTYPES
    # The code for each size that is known whole, and the symbols that had to become parameters.
    known_sizes: dict[Size, str] = field(default_factory=dict)
    symbols: dict[Size, str] = field(default_factory=dict)
    # What the operation in hand gives: a fake tensor, or a sequence of them.
    result: Any = None
    # Whether a scatter writes into its operand, rather than into a copy.
    in_place: bool = False
    _lines: list[_Line] = field(default_factory=list)
    _names: set[str] = field(default_factory=lambda: set(RESERVED))

    def is_constant(self, size: Size) -> bool:
        return isinstance(size, int)

    def is_nonnegative(self, size: Size) -> bool:
        return bool(size >= 0 if isinstance(size, int) else size.is_nonnegative)

    @property
    def dtype(self) -> torch.dtype:
        """Of the first result."""
        first: torch.Tensor = self.result if isinstance(self.result, torch.Tensor) else self.result[0]
        return first.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return shape_of(self.result)

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"\W", "_", hint, flags=re.ASCII).strip("_") or "x"
        options = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        name = next(name for name in options if name not in self._names and not keyword.iskeyword(name))
        self._names.add(name)
        return name

    def let(self, hint: str, code: str) -> str:
        if code.isidentifier():
            return code
        name = self.fresh(hint)
        self._lines.append(_Line(name, f"{name} = {code}"))
        return name

    def name(self, hint: str, value: Value) -> Value:
        return replace(value, code=self.let(hint, value.code))

    def update(self, name: str, statement: str) -> None:
        self._lines.append(_Line(name, statement))

    def check(self, condition: str, message: str) -> None:
        self._lines.append(_Line(None, f"assert {condition}, {message!r}"))

    def size(self, size: Size) -> str:
        if isinstance(size, int) or size.is_Integer:
            return str(size) if size >= 0 else f"({size})"
        if size.is_Number:
            return f"({_float(float(size))})"
        if size in self.known_sizes:
            return self.known_sizes[size]
        if size.is_Symbol:
            return self.symbols.get(size) or self.symbols.setdefault(size, self.fresh("size"))
        kind, parts = type(size).__name__, size.args
        if kind == "ToFloat":
            return f"({self.size(parts[0])} * 1.0)"
        if kind == "Add":
            parts = sorted(size.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
        if kind in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
            kind, parts = "Mul", [parts[0]] * int(parts[1])
        if kind in ("Min", "Max"):
            return f"{kind.lower()}({', '.join(map(self.size, parts))})"
        need(kind in _INFIX, f"a size is computed by {kind}")
        if _INFIX[kind] in (" // ", " % ", " / ") and not parts[1].is_nonzero:
            self.check(f"{self.size(parts[1])} != 0", "division by zero")
        return f"({_INFIX[kind].join(map(self.size, parts))})"

    def sizes(self, shape: Sequence[Size]) -> str:
        return in_parentheses(map(self.size, shape))

    def reshape(self, code: object, shape: Sequence[Size]) -> str:
        return f"{code}.reshape({', '.join(map(self.size, shape)) or '()'})"

    def operand(self, x: object, dtype: torch.dtype) -> str:
        """A tensor or a number, ready for arithmetic whose result is a `dtype`."""
        if isinstance(x, Value):
            return x.to(dtype)
        if not isinstance(x, int | float):
            if dtype.is_floating_point:
                return self.size(x) if is_float(x) else f"({self.size(x)} * 1.0)"
            need(not is_float(x), "a float becomes an integer")
            is_length = getattr(x, "is_Symbol", False) and self.is_nonnegative(x)
            fits = dtype == torch.int64 or (dtype == torch.int32 and is_length)
            need(fits, f"a dynamic size may not be a {dtype}")
            return self.size(x)
        if dtype == torch.bool:
            return str(bool(x))
        if dtype.is_floating_point:
            text = _float(float(x))
        else:
            limits = torch.iinfo(dtype)
            need(limits.min <= x <= limits.max, f"{x} is not a {dtype}")
            text = str(int(x))
        return f"({text})" if text.startswith("-") else text

    def body(self, returned: str) -> list[str]:
        """The lines that `returned` needs, and then it."""
        kept = [f"return {returned}"]
        needed = set(re.findall(r"\w+", returned))
        for line in reversed(self._lines):
            if line.defines is None or line.defines in needed:
                kept.append(line.text)
                needed.update(re.findall(r"\w+", line.text))
        return kept[::-1]
