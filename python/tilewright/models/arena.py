"""Memory for weights: aligned, and on huge pages."""

import math
import mmap
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

LARGE = 32 << 20  # such a weight has memory of its own, which is freed with it
_SHARED = 8 * LARGE  # only the pages that are written take memory
_ALIGNMENT = 64  # a file's tensors lie at any multiple of 8, so that each vector spans two cache lines


class Arena:
    """Puts small tensors side by side, so that they share huge pages."""

    def __init__(self) -> None:
        self._memory: mmap.mmap | None = None
        self._used = 0

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        count = math.prod(shape)
        size = -(-count * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        if size == 0:
            return torch.empty(tuple(shape), dtype=dtype)
        if size >= LARGE:
            return torch.frombuffer(_huge_pages(size), dtype=dtype, count=count).view(tuple(shape))
        if self._memory is None or self._used + size > _SHARED:
            self._memory, self._used = _huge_pages(_SHARED), 0
        offset, self._used = self._used, self._used + size
        return torch.frombuffer(self._memory, dtype=dtype, count=count, offset=offset).view(tuple(shape))


def _huge_pages(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
