"""Storage in which a vector holds four bytes from each of several rows, as a product wants them."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import tilewright as tw
from tilewright import Tensor, _core

_WORD = 4  # bytes
_TALL = 4096  # rows, beside which a few spare ones are nothing


class Interleaved(NamedTuple):
    """Stands for a tensor [..., rows, columns] of `dtype`."""

    words: Any  # int32 [..., rows / lanes, words in a row * lanes]
    lanes: int
    dtype: Any
    spare: int = 0  # rows of a matrix that only fill its last group

    @property
    def shape(self) -> tuple[int, ...]:
        *stack, groups, length = self.words.shape
        return *stack, groups * self.lanes - self.spare, length // self.lanes * _WORD // self.dtype.itemsize

    def plain(self) -> Tensor:
        """Within a kernel: the tensor that it stands for."""
        *stack, groups, length = self.words.shape
        rows = self.words.reshape(*stack, groups, length // self.lanes, self.lanes).mT
        plain: Tensor = rows.reshape(*stack, groups * self.lanes, length // self.lanes).view(self.dtype)
        return plain[: -self.spare] if self.spare else plain

    def take(self, rows: Any) -> Any:
        """Some of that tensor's rows, within a kernel or outside. Those of a stack are numbered in turn."""
        groups = self.words.reshape(-1, self.words.shape[-1] // self.lanes, self.lanes)
        return groups[rows // self.lanes, :, rows % self.lanes].view(self.dtype)


def row_bytes(part: Any) -> int:
    return int(part.shape[-1] * part.dtype.itemsize)


def spare_rows(shape: Sequence[int]) -> int:
    """How many more rows a tall matrix needs to be interleaved, as a vocabulary of an odd size does."""
    return -shape[0] % _lanes() if len(shape) == 2 and shape[0] >= _TALL else 0


def can_interleave(part: Any, in_place: bool) -> bool:
    rows = part.shape[-2] + (0 if in_place else spare_rows(part.shape))
    is_whole = rows % _lanes() == 0 and row_bytes(part) % _WORD == 0
    return is_whole and row_bytes(part) > _WORD and math.prod(part.shape) > 0


def interleaved(part: Any, in_place: bool) -> Interleaved:
    """`part` is NumPy's or PyTorch's."""
    *stack, rows, _ = part.shape
    count, lanes = row_bytes(part) // _WORD, _lanes()
    int32 = tw.int32 if hasattr(part, "flags") else sys.modules["torch"].int32
    spare = spare_rows(part.shape)
    own = part if in_place else _taller_copy(part, spare)
    groups = own.reshape(-1).view(int32).reshape(-1, lanes * count)
    _transpose_each(groups, lanes)
    return Interleaved(
        groups.reshape(*stack, (rows + spare) // lanes, count * lanes), lanes, part.dtype, spare
    )


def _lanes() -> int:
    return _core.vector_bytes() // _WORD


@tw.jit(dynamic="...")
def _taller_copy(x: Tensor, zeros: int) -> Tensor:
    return tw.pad(x, ((0, zeros), (0, 0))) if zeros else x.copy()


@tw.jit(dynamic="...")
def _transpose_each(groups: Tensor, lanes: int) -> None:
    count = groups.shape[1] // lanes
    for g in tw.parallel(groups.shape[0]):
        groups[g] = groups[g].reshape(lanes, count).T.reshape(-1)
