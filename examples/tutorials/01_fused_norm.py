"""Tutorial 1: a fused norm. Run it with `python examples/tutorials/01_fused_norm.py`.

Between its layers, a transformer adds a residual and normalises the sum:

    h = x + residual
    y = gain * h / sqrt(mean(h²) + eps)

There is hardly any arithmetic in that, so its time is that of moving the data. NumPy makes a pass over memory
for each operation. A kernel makes one in all, because it finishes a few rows while they are in the cache.
"""

import timeit
from typing import Annotated

import numpy as np

import tilewright as tw
from tilewright import Tensor

EPS = 1e-6


# ---- The kernel
#
# It is the formula, on whole tensors. The annotations name the axes, and each call checks that axes of one
# name have one size. `dynamic="t"` makes the number of tokens a run-time value, so that one compilation
# serves every batch. The width d is compiled in.
@tw.jit(dynamic="t")
def add_rms_norm(
    x: Annotated[Tensor, "t d"], residual: Annotated[Tensor, "t d"], gain: Annotated[Tensor, "d"]
) -> tuple[Tensor, Tensor]:
    # Arithmetic on 16-bit floats gives float32, and nothing is rounded until `astype`.
    h = x + residual
    y = gain * h * tw.rsqrt((h * h).mean(axis=-1, keepdims=True) + EPS)
    return y.astype(x.dtype), h.astype(x.dtype)


def in_numpy(x, residual, gain):
    h = x + residual
    return gain * h / np.sqrt((h * h).mean(axis=-1, keepdims=True) + EPS), h


def inputs(tokens, width):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in [(tokens, width), (tokens, width), width]]


# ---- A check at odd shapes
#
# Kernels go wrong at their edges, so check sizes that fill no vector, and no tokens at all, against float64.
# `interpret` runs the same kernel without compiling it, which tells a mistake of yours from one of ours.
for tokens in (0, 1, 37):
    arguments = inputs(tokens, 1001)
    expected = in_numpy(*(a.astype(np.float64) for a in arguments))
    for run in (add_rms_norm, add_rms_norm.interpret):
        np.testing.assert_allclose(run(*arguments), expected, rtol=1e-5, atol=1e-6)
print("Correct for 0, 1 and 37 tokens of width 1001.")

# ---- Timing
#
# The first call at a new width compiles, or loads from the cache on disk; the best of several leaves it out.
# `print(add_rms_norm.source(*arguments))` shows the C++ that runs.
arguments = inputs(2048, 4096)
ours = min(timeit.repeat(lambda: add_rms_norm(*arguments), number=1, repeat=5))
theirs = min(timeit.repeat(lambda: in_numpy(*arguments), number=1, repeat=5))
gigabytes = 4 * arguments[0].nbytes / 1e9
print(f"2048 x 4096: {ours * 1e3:.1f} ms ({gigabytes / ours:.0f} GB/s); NumPy takes {theirs * 1e3:.1f} ms.")
