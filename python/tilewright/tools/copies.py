"""Running a kernel without changing its arguments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright import _core
from tilewright.language.arguments import Arguments
from tilewright.tools.arrays import Array, aligned_empty, copy_with_strides, to_numpy


class Copies:
    """A call that is prepared on copies of the tensors that it writes, with memory for its results."""

    def __init__(self, kernel: _core.Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        written = kernel._prepare(*args, **kwargs).written
        arguments = Arguments.of(kernel, args, kwargs)
        self._originals = {name: to_numpy(arguments.values[name]) for name in written}
        self.written = {name: copy_with_strides(array) for name, array in self._originals.items()}
        self.prepared = arguments.pass_to(kernel._prepare, self.written)
        self.results: list[Array] = [aligned_empty(shape, dtype) for dtype, shape in self.prepared.results]

    def restore(self, most_bytes: float = math.inf) -> None:
        for name, copy in self.written.items():
            if copy.nbytes <= most_bytes:
                copy[...] = self._originals[name]
