"""Running a kernel without changing its arguments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright import _core
from tilewright.tools.arrays import Array, aligned_empty, copy_with_strides, to_numpy


class Copies:
    """A kernel that is bound to copies of the arguments that it writes, with memory for its results."""

    def __init__(self, kernel: _core.Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        written = kernel._bind(*args, **kwargs).written
        names = [parameter.name for parameter in kernel._tracer.parameters[: len(args)]]
        given = dict(zip(names, args, strict=True)) | dict(kwargs)
        defaults = {parameter.name: parameter.default for parameter in kernel._tracer.parameters}
        self._originals = {name: to_numpy((defaults | given)[name]) for name in written}
        self.written = {name: copy_with_strides(array) for name, array in self._originals.items()}
        given |= self.written
        self.bound = kernel._bind(*[given.pop(name) for name in names], **given)
        self.results: list[Array] = [aligned_empty(shape, dtype) for dtype, shape in self.bound.results]

    def restore(self, most_bytes: float = math.inf) -> None:
        for name, copy in self.written.items():
            if copy.nbytes <= most_bytes:
                copy[...] = self._originals[name]
