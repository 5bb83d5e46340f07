"""What a rule works with: nodes that have PyTorch's shapes and types, and the kernel that is being built."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from tilewright.torch.aten.graph import Kind, Node, Operand, built_in, named
from tilewright.torch.aten.tensors import DTYPES, STORAGE, Size, computed_in, is_float, need, shape_of

NATURAL = 0, math.inf  # the limits of positions

# By the names of SymPy's classes.
_DIVISIONS = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
}
_ARITHMETIC = {"Add": operator.add, "Mul": operator.mul, "FloatPow": operator.pow, **_DIVISIONS}


@dataclass(frozen=True, eq=False)
class Value(Operand):
    """A node that stands for one of PyTorch's tensors."""

    node: Node
    shape: tuple[Size, ...]
    dtype: torch.dtype
    # As in Inductor, a chain of 16-bit arithmetic stays in float32 until its rounding would show.
    wide: bool = False
    # What this is a reshape of. ATen flattens batches around a product, which would hide their axes.
    unflattened: "Value | None" = None
    # What this is a basic subscript of, so that a further one can join it.
    subscripted: tuple[Node, tuple[Any, ...]] | None = None
    # What this is a broadcast of.
    unexpanded: "Value | None" = None
    # Bounds on its items, other than NaN.
    limits: tuple[float, float] = (-math.inf, math.inf)
    # Whether it is the vector 0, 1, 2 and so on.
    is_range: bool = False
    # The `Weight` whose values these are, and whether their last two axes are swapped.
    packed: tuple[Node, bool] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        need(self.rank > 0, "it has an axis of a scalar")
        return dim % self.rank

    def rounded(self) -> "Value":
        """With exactly the bits that PyTorch would give it."""
        return Value(self.astype(self.dtype), self.shape, self.dtype) if self.wide else self

    def weight(self, *, transposed: bool = False) -> Node | None:
        """The `Weight` that decodes to this, or to its transpose, if there is one."""
        return self.packed[0] if self.packed and self.packed[1] == transposed else None

    def matrix(self) -> Operand:
        """For an operator that takes a tensor or a `Weight`."""
        return self.rounded() if (weight := self.weight()) is None else weight

    def to(self, dtype: torch.dtype) -> Node:
        """Ready for arithmetic whose result is a `dtype`."""
        held, wanted = computed_in(self.dtype) if self.wide else self.dtype, computed_in(dtype)
        return self.node if held == wanted else self.astype(wanted)

    def moved(self, node: Node, shape: Sequence[Size]) -> "Value":
        """Some of the same items, in other places."""
        return Value(node, tuple(shape), self.dtype, self.wide, limits=self.limits)


def equals(x: object, number: int) -> bool:
    """Whether an operand is known now to be that number."""
    return not isinstance(x, Operand) and x == number


@dataclass
class Context:
    dtypes: ClassVar[tuple[torch.dtype, ...]] = DTYPES
    # Whether no tensor is written after it is made, so that a view may stand for a copy.
    is_functional: ClassVar[bool] = True
    # The nodes that stay though nothing reads them.
    effects: list[Node] = field(default_factory=list)
    # The node for each size that is known whole, and the symbols that had to become parameters.
    known_sizes: dict[Size, Node] = field(default_factory=dict)
    symbols: dict[Size, Node] = field(default_factory=dict)
    # What the operation in hand gives, as fake tensors.
    results: Sequence[torch.Tensor] = ()
    # Whether a scatter writes into its operand, rather than into a copy.
    in_place: bool = False

    def is_constant(self, size: Size) -> bool:
        return isinstance(size, int)

    def is_nonnegative(self, size: Size) -> bool:
        return bool(size >= 0 if isinstance(size, int) else size.is_nonnegative)

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return shape_of(self.results[0])

    def computed(self, node: Node, **facts: Any) -> Value:
        """The result, from a node of the type that it is computed in."""
        return Value(node, self.shape, self.dtype, self.dtype in STORAGE, **facts)

    def check(self, condition: Node, message: str) -> None:
        self.effects.append(Node(Kind.KEYWORD, "assert", condition, message))

    def size(self, size: Size) -> Any:
        """As a plain number, or a node."""
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        if size.is_Number:
            return float(size)
        if size in self.known_sizes:
            return self.known_sizes[size]
        if size.is_Symbol:
            return self.symbols.setdefault(size, named("size", Node(Kind.PARAMETER, "Int")))
        kind, parts = type(size).__name__, size.args
        if kind == "ToFloat":
            return self.size(parts[0]) * 1.0
        if kind == "Add":
            parts = sorted(size.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
        if kind in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
            kind, parts = "Mul", [parts[0]] * int(parts[1])
        if kind in ("Min", "Max"):
            return getattr(built_in, kind.lower())(*self.sizes(parts))
        need(kind in _ARITHMETIC, f"a size is computed by {kind}")
        if kind in _DIVISIONS and not parts[1].is_nonzero:
            self.check(self.size(parts[1]) != 0, "division by zero")
        return functools.reduce(_ARITHMETIC[kind], self.sizes(parts))

    def sizes(self, shape: Sequence[Size]) -> tuple[Any, ...]:
        return tuple(map(self.size, shape))

    def reshape(self, x: Operand, shape: Sequence[Size]) -> Node:
        return Node(Kind.METHOD, "reshape", x, *self.sizes(shape) or [()])

    def operand(self, x: Any, dtype: torch.dtype | None = None) -> Any:
        """A tensor or a number, ready for arithmetic in `dtype`, which is by default the result's."""
        dtype = dtype or self.dtype
        if isinstance(x, Value):
            return x.to(dtype)
        if not isinstance(x, int | float):
            if dtype.is_floating_point:
                return self.size(x) if is_float(x) else self.size(x) * 1.0
            need(not is_float(x), "a float becomes an integer")
            is_length = x.is_Symbol and self.is_nonnegative(x)
            fits = dtype == torch.int64 or (dtype == torch.int32 and is_length)
            need(fits, f"a dynamic size may not be a {dtype}")
            return self.size(x)
        if dtype == torch.bool:
            return bool(x)
        if dtype.is_floating_point:
            return float(x)
        need(torch.iinfo(dtype).min <= x <= torch.iinfo(dtype).max, f"{x} is not a {dtype}")
        return int(x)
