"""What a kernel returns, as its tensors and the structure to hand them back in."""

import dataclasses
import enum
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from tilewright import _core
from tilewright._core import CompileError
from tilewright.language import operands, trees
from tilewright.language.trees import LEAF, Structure


def is_flat(structure: Structure) -> bool:
    """Whether it is one tensor, a tuple of them or nothing."""
    return structure.kind is None or (
        issubclass(structure.kind, tuple) and all(x == LEAF for x in structure.children)
    )


class Results:
    """`constants` are the kernel's constant arguments, which it may hand back, as in a dataclass."""

    def __init__(self, returned: object, constants: Collection[object]) -> None:
        self.paths: list[str] = []
        self.values: list[_core.Value] = []
        self._constants = {id(leaf) for x in constants for _, leaf in trees.flatten(x)[0]}
        try:
            leaves, structure = trees.flatten(returned, "the result")
        except ValueError as error:
            raise CompileError(str(error)) from None
        self.structure = self._sort(structure, iter(leaves), in_dataclass=False)
        if not is_flat(self.structure):
            for path, value in zip(self.paths, self.values, strict=True):
                value.name = value.name or f"result{path}"

    def _sort(
        self, structure: Structure, leaves: Iterator[tuple[str, Any]], *, in_dataclass: bool
    ) -> Structure:
        if structure.kind is not None:
            inner = in_dataclass or dataclasses.is_dataclass(structure.kind)
            children = [self._sort(child, leaves, in_dataclass=inner) for child in structure.children]
            return structure._replace(children=tuple(children))
        path, leaf = next(leaves)
        if leaf is None or (path and self._stays(leaf, in_dataclass=in_dataclass)):
            return Structure(given=(leaf,))
        try:
            self.values.append(operands.value(leaf))
        except CompileError as error:
            raise CompileError(f"a kernel cannot return this{path and ' as result'}{path}: {error}") from None
        self.paths.append(path)
        return LEAF

    def _stays(self, leaf: object, *, in_dataclass: bool) -> bool:
        if isinstance(leaf, int | float | np.number | np.bool_):
            return in_dataclass
        return isinstance(leaf, str | enum.Enum | np.dtype) or id(leaf) in self._constants
