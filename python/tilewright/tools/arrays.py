"""The tools work on NumPy arrays, whichever kind of tensor they are given."""

import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> Any:
    """A view of a PyTorch tensor, of any type that a kernel takes. Anything else stays as it is."""
    if not is_torch(value):
        return value
    carrier = getattr(sys.modules["torch"], f"int{8 * value.element_size()}")
    return value.detach().view(carrier).numpy().view(str(value.dtype).removeprefix("torch."))


def aligned_empty(shape: list[int] | tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Row-major, and at the start of a cache line, as a kernel's own large results are."""
    size = int(np.prod(shape, dtype=object)) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def copy_with_strides(array: Array) -> Array:
    """A copy with the same strides, and so the same specialisation and speed. Its gaps are never touched."""
    if array.size == 0:
        return array
    reaches = [stride * (size - 1) for size, stride in zip(array.shape, array.strides, strict=True)]
    below = -sum(reach for reach in reaches if reach < 0)
    memory = np.empty(sum(map(abs, reaches)) + array.itemsize + 64, np.uint8)
    offset = below + (array.ctypes.data - memory.ctypes.data - below) % 64
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy
