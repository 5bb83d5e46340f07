"""Arrays with chosen strides, between canaries and pages that cannot be touched."""

import ctypes
import mmap
import os
from enum import StrEnum

import numpy as np

from tilewright.language.dtypes import DType
from tilewright.tools.arrays import Array

_NO_ACCESS = 0
_ROW_GAP = 3  # elements: rows then start at every alignment


class Layout(StrEnum):
    GIVEN = "the example's layout"
    SLICED = "sliced"
    REVERSED = "reversed"
    TRANSPOSED = "transposed"


def strides(shape: tuple[int, ...], example: Array | None, layout: Layout) -> list[int]:
    """In elements. The first two layouts keep the example's axis of stride 1, and so its specialisation."""
    if not shape:
        return []
    last = len(shape) - 1
    unit = last if example is None else _unit_axis(example)
    if layout == Layout.TRANSPOSED:
        unit = None if last == 0 else 0 if unit == last else last
    inner_first = sorted(range(last, -1, -1), key=lambda axis: axis != unit)
    result, step = [0] * len(shape), 2 if unit is None else 1
    for axis in inner_first:
        result[axis] = -step if layout == Layout.REVERSED else step
        step = step * max(shape[axis], 1) + (_ROW_GAP if layout == Layout.SLICED else 0)
    return result


def _unit_axis(x: Array) -> int | None:
    if x.size == 0 or x.shape[-1] == 1:
        return x.ndim - 1
    axes = (axis for axis in range(x.ndim) if x.shape[axis] > 1 and x.strides[axis] == x.itemsize)
    return max(axes, default=None)


class Guarded:
    """An array that starts, or ends, at a page that faults. Its bytes, and those around, are `fill`."""

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, steps: list[int], fill: int, at_end: bool
    ) -> None:
        page, steps = mmap.PAGESIZE, [step * dtype.itemsize for step in steps]
        reaches = [(size - 1) * step for size, step in zip(shape, steps, strict=True)]
        span = 0 if 0 in shape else sum(map(abs, reaches)) + dtype.itemsize
        room = (span // page + 2) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        for fence in (0, page + room):
            _protect(memory.ctypes.data + fence, page)
        self._room, self._fill = memory[page : page + room], fill
        self._room[:] = fill
        origin = (room - span if at_end else 0) - sum(reach for reach in reaches if reach < 0 < span)
        self.array: Array = np.ndarray(shape, dtype, self._room, origin, steps)

    def check_canaries(self) -> bool:
        """Whether nothing but the array's elements was written. It wipes those."""
        bits(self.array)[...] = int.from_bytes(bytes([self._fill]) * self.array.itemsize)
        return bool((self._room == self._fill).all())


def bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _protect(address: int, length: int) -> None:
    if ctypes.CDLL(None, use_errno=True).mprotect(
        ctypes.c_void_p(address), ctypes.c_size_t(length), _NO_ACCESS
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
