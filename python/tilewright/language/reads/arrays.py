"""Probes for the state of arrays and files, as values that a guard can compare."""

import contextlib
import ctypes
import hashlib
import os
import stat
import sys
from typing import Any

import numpy as np

_MOST_BYTES = 1 << 16


def _summary(data: bytes) -> bytes:
    return data if len(data) <= _MOST_BYTES else hashlib.sha256(data).digest()


def _tensor_state(tensor: Any) -> object:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
        # Not through .numpy(), which would forbid resizing the tensor.
        return dense.dtype, dense.shape, _summary(ctypes.string_at(dense.data_ptr(), dense.nbytes))


def array_state(array: Any) -> object:
    if not isinstance(array, np.ndarray | np.generic):
        return _tensor_state(array)
    array = np.asarray(array)
    return array.dtype, array.shape, tuple(array.flat) if array.dtype.hasobject else _summary(array.tobytes())


def part_state(array: Any, index: object) -> object:
    return array_state(array[index])


def buffer_state(buffer: Any) -> object:
    return _summary(bytes(memoryview(buffer)))


def file_state(path: str | bytes) -> object:
    """A write need not change the time of a file, so a short one is read."""
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES:
        with contextlib.suppress(PermissionError), open(path, "rb", buffering=0) as file:
            return file.read()
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns


def directory_state(path: str | bytes) -> object:
    return tuple(os.listdir(path))
