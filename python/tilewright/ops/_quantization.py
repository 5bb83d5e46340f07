"""Eight-bit values with a scale for each row, and the rotation that prepares rows for it."""

import math
from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.language.dtypes import as_dtype
from tilewright.ops._checks import check_float


@tw.jit(dynamic="...")
def quantize(x: Annotated[Tensor, "... d"], dtype: object) -> tuple[Tensor, Tensor]:
    """Values [..., d] of `dtype` and float32 scales [...], such that x ≈ values * scales[..., None].

        int8:           scale = max|x| / 127, or 1 for a row of zeros
        float8_e4m3fn:  scale = max(max|x|, 1e-4) / 448, rounded up to a power of two

    For a scale per block of channels, reshape x to [..., blocks, block].
    """
    check_float(x=x)
    dtype = as_dtype(dtype)
    largest = tw.abs(x).max(axis=-1).astype(tw.float32)
    if dtype == tw.int8:
        scale = tw.where(largest / 127 == 0, 1, largest / 127)
        return tw.round(x / scale[..., None]).astype(dtype), scale
    if dtype != tw.float8_e4m3fn:
        raise TypeError(f"dtype must be int8 or float8_e4m3fn, not {dtype}")
    # Any bit of the mantissa carries into the exponent, which alone is kept.
    bits = (tw.maximum(largest, 1e-4) / 448).bitcast(tw.int32)
    scale = ((bits + 0x007FFFFF) & 0x7F800000).bitcast(tw.float32)
    return (x / scale[..., None]).astype(dtype), scale


@tw.jit(dynamic="...")
def hadamard(x: Annotated[Tensor, "... d"]) -> Tensor:
    """x @ H, where H[a, b] = (-1)^popcount(a & b) / sqrt(d), in the shape and type of x.

    It keeps dot products, and spreads an outlier over all channels. d must be a power of two.
    """
    check_float(x=x)
    size = x.shape[-1]
    if size.bit_count() != 1:
        raise ValueError(f"the Hadamard transform needs a power of two of channels, not {size}")
    channels = tw.arange(size, dtype=tw.int32)
    parity = channels[:, None] & channels
    for shift in (16, 8, 4, 2, 1):
        parity = parity ^ (parity >> shift)
    signs = (1 - 2 * (parity & 1)).astype(x.dtype)
    return (x @ signs * (1 / math.sqrt(size))).astype(x.dtype)
