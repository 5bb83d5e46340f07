"""A matrix in packed storage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

import tilewright as tw
from tilewright import Tensor
from tilewright.formats._interleaved import Interleaved, can_interleave, interleaved, row_bytes
from tilewright.language.signature import STATIC

_Decode = TypeVar("_Decode", bound=Callable[..., Tensor])
# A word of a part that is thinner than this, beside the codes, would span too many weights to decode at once.
_THINNEST = 32


def by_rows(decode: _Decode) -> _Decode:
    """Marks a format in which a row depends only on that row of each matrix, if those are all as tall."""
    vars(decode)["is_by_rows"] = True
    return decode


@dataclass(frozen=True, eq=False, init=False)
class Weight:
    """A matrix [out, in], or a stack of them, that is `decode(*parts)`.

    `decode` is a function of the language, and `parts` are its tensors and constants, which are not copied.
    With `int8_activations`, the operators quantise what they multiply it by.
    """

    decode: Callable[..., Tensor]
    parts: Annotated[Any, STATIC]
    int8_activations: bool
    _use_as_tensor: ClassVar = "multiply by it with tw.ops.linear(x, w), or make a tensor with w.dequantize()"

    def __init__(self, decode: Callable[..., Tensor], *parts: object, int8_activations: bool = True) -> None:
        if not callable(decode):
            raise TypeError(
                f"a Weight starts with the function that decodes it, not a {type(decode).__name__}"
            )
        vars(self).update(decode=decode, parts=parts, int8_activations=int8_activations)

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name: str) -> Any:
            advice = f", since it is not a tensor: {self._use_as_tensor}" if hasattr(Tensor, name) else ""
            raise AttributeError(f"a Weight has no attribute '{name}'{advice}", name=name, obj=self)

    def dequantize(self, dtype: object = tw.float32) -> Any:
        """Its values, within a kernel or outside."""
        return _dequantize(self, dtype)

    def take(self, rows: Any, dtype: object = tw.float32) -> Any:
        """`dequantize(dtype)[rows]`, as an embedding needs. The built-in formats decode only those rows."""
        return _take(self, rows, dtype)

    def interleave(self) -> "Weight":
        """The same weight, in a copy of its storage that a few tokens read faster."""
        if any(isinstance(getattr(part, "words", part), Tensor) for part in self.parts):
            raise tw.CompileError("interleave a weight once, outside the kernel, and pass in the result")
        shape: list[int] = []
        tw.jit(lambda w: shape.extend(w.values().shape)).source(self)  # which runs nothing
        return interleave(self, shape, in_place=False)

    def values(self) -> Tensor:
        """Within a kernel: what `decode` gives."""
        values = self.decode(
            *(part.plain() if isinstance(part, Interleaved) else part for part in self.parts)
        )
        if not isinstance(values, Tensor) or values.ndim < 2:
            raise TypeError(f"a format must give a tensor of at least two axes, not {values!r}")
        return values


def interleave(w: Weight, shape: Sequence[int], in_place: bool) -> Weight:
    """`w` decodes to `shape`. In place, its parts must be its own and dense, and they are overwritten."""
    rows = [x for x in w.parts if hasattr(x, "ndim") and tuple(x.shape[:-1]) == tuple(shape[:-1])]
    codes = max(rows, key=row_bytes, default=None)
    # Products read 8-bit floats along their rows.
    if codes is None or "float" in str(codes.dtype) or not can_interleave(codes, in_place):
        return w
    chosen = {
        id(x): x for x in rows if can_interleave(x, in_place) and row_bytes(x) * _THINNEST >= row_bytes(codes)
    }
    moved = {key: interleaved(x, in_place) for key, x in chosen.items()}
    return Weight(w.decode, *(moved.get(id(x), x) for x in w.parts), int8_activations=w.int8_activations)


@tw.jit
def _dequantize(w: Weight, dtype: object) -> Tensor:
    return w.values().astype(dtype)


@tw.jit(dynamic="...")
def _take(w: Weight, rows: Tensor, dtype: object) -> Tensor:
    values, flat = w.values(), rows.reshape(-1)
    heights = (part.shape[0] for part in w.parts if _is_matrix(part))
    if getattr(w.decode, "is_by_rows", False) and all(height == len(values) for height in heights):
        taken = w.decode(*(_rows_of(part, flat) if _is_matrix(part) else part for part in w.parts))
    else:
        taken = values[flat]
    return taken.astype(dtype).reshape(*rows.shape, *values.shape[1:])


def _is_matrix(part: object) -> bool:
    return isinstance(part, Tensor | Interleaved) and len(part.shape) > 1


def _rows_of(part: Tensor | Interleaved, rows: Tensor) -> Any:
    if isinstance(part, Tensor):
        return part[rows]
    if len(part.shape) > 2:
        return part._replace(words=part.words[rows]).plain()
    return part.take(tw.arange(part.shape[0])[rows])  # so that an error names the row, and not its group
