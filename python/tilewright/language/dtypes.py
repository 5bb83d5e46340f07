"""The element types, which are NumPy's dtypes."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tilewright._core import CompileError

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype(np.bool_)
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

_BY_NAME = {
    dtype.name: dtype
    for dtype in (bool_, int8, uint8, int16, int32, int64, float8_e4m3fn, float16, bfloat16, float32, float64)
}


def as_dtype(spelling: object) -> DType:
    """From NumPy's or PyTorch's dtype, a scalar type or a name. Python's `float` is float32."""
    if spelling is float:
        return float32
    if spelling is int:
        return int64
    name = spelling.__name__ if isinstance(spelling, type) else str(spelling).removeprefix("torch.")
    if name not in _BY_NAME:
        raise CompileError(f"{spelling!r} is not an element type; those are {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


def as_optional_dtype(spelling: object) -> DType | None:
    return None if spelling is None else as_dtype(spelling)
