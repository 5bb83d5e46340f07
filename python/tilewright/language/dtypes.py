"""The element types, which are NumPy's dtypes."""

import functools
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from tilewright._core import CompileError

DType: TypeAlias = np.dtype[Any]


@functools.cache
def _by_name() -> dict[str, DType]:
    return {dtype.name: dtype for dtype in DTYPES}


def as_dtype(spelling: object) -> DType:
    """From NumPy's or PyTorch's dtype, a scalar type or a name. Python's `float` is float32."""
    if spelling is float:
        return float32
    if spelling is int:
        return int64
    name = spelling.__name__ if isinstance(spelling, type) else str(spelling).removeprefix("torch.")
    if type(spelling) is int:
        raise CompileError(
            f"{spelling} is not an element type; sizes go in one tuple, as in tw.zeros((2, 3))"
        )
    if name not in _by_name():
        raise CompileError(f"{spelling!r} is not an element type; those are {', '.join(_by_name())}")
    return _by_name()[name]


def as_optional_dtype(spelling: object) -> DType | None:
    return None if spelling is None else as_dtype(spelling)


def library(dtype: DType) -> str:
    """What source calls the module that defines the type: `np` or `ml_dtypes`."""
    return "np" if dtype.type.__module__ == "numpy" else "ml_dtypes"


# `make format` writes the rest of this file from include/tilewright/dtypes.def.

__all__ = [
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
]

bool_: DType = np.dtype(np.bool)
int8: DType = np.dtype(np.int8)
uint8: DType = np.dtype(np.uint8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
float8_e4m3fn: DType = np.dtype(ml_dtypes.float8_e4m3fn)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)
float8_e5m2: DType = np.dtype(ml_dtypes.float8_e5m2)
float8_e8m0fnu: DType = np.dtype(ml_dtypes.float8_e8m0fnu)

DTYPES = (
    bool_,
    int8,
    uint8,
    int16,
    int32,
    int64,
    float8_e4m3fn,
    float16,
    bfloat16,
    float32,
    float64,
    float8_e5m2,
    float8_e8m0fnu,
)
IntegerName: TypeAlias = Literal[
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
]
FloatName: TypeAlias = Literal[
    "float8_e4m3fn",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "float8_e5m2",
    "float8_e8m0fnu",
]
