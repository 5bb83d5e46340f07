"""How far a right answer may be from the reference's."""

from collections.abc import Iterable

import ml_dtypes
import numpy as np

from tilewright.language.dtypes import DType, bfloat16, float16, float32, float64
from tilewright.tools.arrays import Array
from tilewright.tools.verify.call import is_float
from tilewright.tools.verify.example import Example

# A few roundings of the 16-bit types, and long sums in the others.
TOLERANCES = {bfloat16: 2**-7, float16: 2**-10, float32: 1e-5, float64: 1e-12}


def working_type(example: Example, reference_is_wide: bool, answered: Iterable[DType]) -> DType:
    """The narrowest type that the kernel, or the reference, has reason to compute in."""
    types = {x.dtype for x in example.call.tensors.values()} | {
        dtype for dtype, _ in example.prepared.results
    }
    for dtype in (bfloat16, float16):
        # Narrow values widen exactly, so it takes a rounding to lose precision. And a rounding to a type that
        # neither arguments nor results have earns nothing, or a kernel could loosen its own test.
        if dtype in types and (not reference_is_wide or f"convert<{dtype}>" in example.tensor_ir):
            return dtype
    return float64 if {*filter(is_float, (*types, *answered))} == {float64} else float32


def allowance(expected: Array, fresh: Array, dtype: DType, tolerance: float) -> Array:
    """For each element of an output of `dtype`. `fresh` are the values that the call computed."""
    # Each magnitude counts once and the top tenth not at all, or a mask's -1e30 would hide every error.
    magnitudes = np.unique(np.abs(fresh[np.isfinite(fresh)]))
    typical = np.quantile(magnitudes, 0.9, method="lower") if magnitudes.size else 0.0
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    underflow = max(float(info.smallest_subnormal), 0 if dtype == float64 else float(np.finfo(float32).tiny))
    size = np.abs(expected)
    return np.asarray(tolerance * (size + typical) + float(info.eps) / 2 * size + underflow)
