"""Calls an exported library through ctypes, with the DLPack tensors that NumPy and PyTorch make."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


def int64s(*values):
    return (c_int64 * len(values))(*values)


def tensor(array, **changes):
    capsule = array.__dlpack__()
    described = DLTensor.from_buffer_copy(DLTensor.from_address(_capsule_pointer(capsule, b"dltensor")))
    described.owner = capsule
    for field, value in changes.items():
        setattr(described, field, value)
    return described


def _to_c(value):
    if isinstance(value, int | float):
        return (c_int64 if isinstance(value, int) else c_double)(value)
    if hasattr(value, "__dlpack__"):
        value = tensor(value)
    return ctypes.pointer(value) if isinstance(value, DLTensor) else value


class Library:
    def __init__(self, path):
        self.path, self._name, self._library = path, path.stem.removeprefix("lib"), ctypes.CDLL(path)
        self._library_error = self._library[f"{self._name}_error"]
        self._library_error.restype = c_char_p

    def call(self, *args, suffix=""):
        """The status, and the message if that is not 0."""
        status = self._library[self._name + suffix](*map(_to_c, args))
        return status, self.error() if status else ""

    def error(self):
        return self._library_error().decode()
