"""A checkpoint's quantised matrices, alone and joined into one of a model's parameters."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import formats
from tilewright.models.arena import Arena
from tilewright.models.packed import PackedTensor, packed


class Part(NamedTuple):
    """Stands for a checkpoint's tensor whose bytes are those of a part, so that they are held only once."""

    name: str
    shape: torch.Size
    dtype: torch.dtype
    flip: int = 0  # the bits of each byte that differ


Stored = dict[str, Tensor | Part]  # by their roles, as in layouts.py


@dataclass
class Matrix:
    """One matrix or a stack, as the arguments of a constructor in `tw.formats`."""

    kind: str  # the constructor's name
    shape: tuple[int, ...]
    parts: dict[str, Any]  # each with as many axes as `shape`, and the leading ones of the same sizes
    options: dict[str, Any] = field(default_factory=dict)
    # For each of the checkpoint's equal matrices that it is made of, how to write that again.
    pieces: list[Stored] = field(default_factory=list)

    def weight(self) -> formats.Weight:
        weight: formats.Weight = getattr(formats, self.kind)(*self.parts.values(), **self.options)
        return weight

    def packed(self, dtype: torch.dtype) -> PackedTensor:
        """Its parts must be its own, since they are interleaved where they lie."""
        made = packed(formats.interleave(self.weight(), self.shape, in_place=True), self.shape, dtype)
        moved = {x.words.data_ptr(): x for x in made.weight.parts if isinstance(x, formats.Interleaved)}
        self.parts = {name: moved.get(x.data_ptr(), x) for name, x in self.parts.items()}
        made.origin = self
        return made

    def rows(self, name: str, first: int, count: int) -> Tensor:
        """Of a part, as they were read. Those of a stack are numbered in turn."""
        part = self.parts[name]
        if isinstance(part, Tensor):
            return part.flatten(0, -2)[first : first + count]
        rows: Tensor = part.take(torch.arange(first, first + count))
        return rows

    def snapshot(self) -> "Matrix":
        return replace(self, parts={})

    def follow(self, other: object) -> bool:
        if not self.pieces:  # it is saved from its parts alone
            return True
        if not isinstance(other, Matrix) or len(other.pieces) != len(self.pieces):
            return False
        self.pieces = list(other.pieces)
        return True

    def stored(self, number: int) -> dict[str, Tensor]:
        """The checkpoint's tensors for one of its pieces."""

        def tensor(kept: Tensor | Part) -> Tensor:
            if isinstance(kept, Tensor):
                return kept
            count = math.prod(self.parts[kept.name].shape[:-1]) // len(self.pieces)
            items = self.rows(kept.name, number * count, count).view(torch.uint8).view(-1)
            return (items ^ kept.flip if kept.flip else items).view(kept.dtype).view(kept.shape)

        return {role: tensor(kept) for role, kept in self.pieces[number].items()}


def finer(scales: Tensor, axis: int, size: int, block: int) -> tuple[Tensor, int]:
    """The same scales for a block that divides `size`, and that block."""
    divisor = math.gcd(size, block)
    if divisor == block:
        return scales, block
    return scales.index_select(axis, torch.arange(0, size, divisor) // block), divisor


def _with_whole_blocks(matrix: Matrix) -> Matrix:
    """So that another matrix may follow its last row."""
    rows, columns = matrix.options.get("block", (1, 1))
    if matrix.shape[-2] % rows == 0:
        return matrix
    [stored], scales = matrix.pieces, matrix.parts["scales"]
    kept = {role: x for role, x in matrix.stored(0).items() if getattr(stored[role], "name", "") == "scales"}
    items, rows = finer(scales.view(torch.uint8), -2, matrix.shape[-2], rows)
    parts = matrix.parts | {"scales": items.view(scales.dtype)}
    pieces = [stored | {role: x.clone() for role, x in kept.items()}]
    return replace(matrix, parts=parts, options={"block": (rows, columns)}, pieces=pieces)


def _form(matrix: Matrix) -> object:
    return matrix.kind, matrix.options, [(name, x.dtype, x.shape) for name, x in matrix.parts.items()]


def join(sources: Iterable[str], read: Callable[[str], Matrix], shape: Sequence[int], arena: Arena) -> Matrix:
    """A parameter of that shape, whose rows are those of the named matrices in turn, in the arena.

    They are read one at a time.
    """
    names, joined, form = list(sources), None, None
    for number, name in enumerate(names):
        matrix = read(name)
        share = _share(shape, len(names), len(matrix.shape))
        if matrix.shape != share:
            raise ValueError(f"{name} is {list(matrix.shape)}, but the model needs {list(share)}")
        in_each = shape[-2] // share[-2]
        matrix = _with_whole_blocks(matrix) if in_each > 1 else matrix
        if joined is None:
            rooms = {
                part: arena.empty((*shape[:-2], in_each * x.shape[-2], x.shape[-1]), x.dtype)
                for part, x in matrix.parts.items()
            }
            joined, form = Matrix(matrix.kind, tuple(shape), rooms, matrix.options), _form(matrix)
        if _form(matrix) != form:
            raise ValueError(
                f"{name} is not quantised as {names[0]} is, with which it makes up one parameter"
            )
        for part, x in matrix.parts.items():
            joined.parts[part].view(len(names), *x.shape)[number] = x
        joined.pieces += matrix.pieces
    assert joined is not None
    return joined


def _share(shape: Sequence[int], count: int, axes: int) -> tuple[int, ...]:
    """The shape of each of so many matrices."""
    if count == 1 and axes == len(shape):
        return tuple(shape)
    in_each, spare = divmod(count, math.prod(shape[:-2]))
    if spare or shape[-2] % in_each:
        raise ValueError(f"the checkpoint has {count} matrices for a parameter of {list(shape)}")
    return shape[-2] // in_each, shape[-1]
