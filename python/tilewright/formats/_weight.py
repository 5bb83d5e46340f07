"""A matrix in packed storage."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import tilewright as tw
from tilewright import Tensor
from tilewright.language.signature import STATIC

_Decode = TypeVar("_Decode", bound=Callable[..., Tensor])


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

    def __init__(self, decode: Callable[..., Tensor], *parts: object, int8_activations: bool = True) -> None:
        if not callable(decode):
            raise TypeError(
                f"a Weight starts with the function that decodes it, not a {type(decode).__name__}"
            )
        vars(self).update(decode=decode, parts=parts, int8_activations=int8_activations)

    def dequantize(self, dtype: object = tw.float32) -> Any:
        """Its values, within a kernel or outside."""
        return _dequantize(self, dtype)

    def take(self, rows: Any, dtype: object = tw.float32) -> Any:
        """`dequantize(dtype)[rows]`, as an embedding needs. The built-in formats decode only those rows."""
        return _take(self, rows, dtype)

    def values(self) -> Tensor:
        """Within a kernel: what `decode` gives."""
        values = self.decode(*self.parts)
        if not isinstance(values, Tensor) or values.ndim < 2:
            raise TypeError(f"a format must give a tensor of at least two axes, not {values!r}")
        return values


@tw.jit
def _dequantize(w: Weight, dtype: object) -> Tensor:
    return w.values().astype(dtype)


@tw.jit(dynamic="...")
def _take(w: Weight, rows: Tensor, dtype: object) -> Tensor:
    values, flat = w.values(), rows.reshape(-1)
    matrices = [isinstance(part, Tensor) and part.ndim > 1 for part in w.parts]
    heights = (len(part) for part, is_matrix in zip(w.parts, matrices, strict=True) if is_matrix)
    if getattr(w.decode, "is_by_rows", False) and all(height == len(values) for height in heights):
        parts = [part[flat] if is_matrix else part for part, is_matrix in zip(w.parts, matrices, strict=True)]
        taken = w.decode(*parts)
    else:
        taken = values[flat]
    return taken.astype(dtype).reshape(*rows.shape, *values.shape[1:])
