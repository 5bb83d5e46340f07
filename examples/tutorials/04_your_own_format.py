"""Tutorial 4: a format of your own. Run it with `python examples/tutorials/04_your_own_format.py`.

One token through a large matrix takes as long as reading the matrix does, so fewer bits should be faster.
That holds only if they are decoded in registers, which usually takes a kernel for each format and processor.
Here you write what the bytes mean, and the compiler makes that kernel.

`tw.formats` lacks GGUF's Q3_K. Its block of 256 weights has 110 bytes:

    32 bytes   the top bit of each code, in runs of 32
    64 bytes   the two low bits, in runs of 32
    12 bytes   a scale of six bits for each 16 weights: its four low bits, and then its two high ones
     2 bytes   a float16 that multiplies those scales
"""

import timeit

import numpy as np

import tilewright as tw
from tilewright.formats import Weight, unpack


# ---- The format
#
# `unpack` cuts bytes into fields, and `view` reads them as another type. Both are ordinary operations of the
# language: shifts and masks of your own would give the same code.
def q3_k(data):
    block = data.reshape(len(data), -1, 110)
    codes = unpack(block[..., 32:96], 2, run=32) | unpack(block[..., :32], 1, run=32) << 2
    scales = unpack(block[..., 96:104], 4, run=8) | unpack(block[..., 104:108], 2, run=4) << 4
    scales = (scales - 32) * block[..., 108:].view(tw.float16)
    return ((codes - 4) * scales.repeat(16, axis=-1)).reshape(len(data), -1)


def in_numpy(data):
    """The same, one weight at a time."""
    block, k = data.reshape(len(data), -1, 110).astype(np.int64), np.arange(256)
    low = block[..., 32 + k // 128 * 32 + k % 32] >> k // 32 % 4 * 2 & 3
    high = block[..., k % 32] >> k // 32 & 1
    j = k // 16
    scale = block[..., 96 + j % 8] >> j // 8 * 4 & 15 | (block[..., 104 + j % 4] >> j // 4 * 2 & 3) << 4
    half = block[..., 108:].astype(np.uint8).view(np.float16).astype(np.float64)
    return ((low + 4 * high - 4) * (scale - 32) * half).reshape(len(data), -1)


def storage(rows, columns):
    blocks = np.random.default_rng(0).integers(0, 256, (rows, columns // 256, 110), np.uint8)
    blocks[..., 109] = 0x20  # a scale of about 0.01
    return blocks.reshape(rows, -1)


# ---- A check at odd shapes
#
# `dequantize` shows what the format means. `linear` also rounds its activations to int8, so that it can use
# integer dot products, and is within a per cent of the exact product.
data = storage(37, 768)
w = Weight(q3_k, data)
np.testing.assert_allclose(w.dequantize(), in_numpy(data), rtol=1e-6)
for tokens in (1, 29):
    x = np.random.default_rng(tokens).standard_normal((tokens, 768), np.float32)
    expected = x @ in_numpy(data).T
    np.testing.assert_allclose(tw.ops.linear(x, w), expected, atol=0.02 * abs(expected).max())
print("Correct for 1 and 29 tokens through 37 x 768.")

# ---- Timing
#
# `print(tw.ops.linear.explain(x, w))` says "3-bit codes in blocks of 16": the compiler has found the format.
# `interleave` reorders the bytes once, so that each vector of them comes straight from memory.
x, data = np.ones((1, 4096), np.float32), storage(8192, 4096)
w = Weight(q3_k, data).interleave()
dense = np.ones((8192, 4096), np.float32)
ours = min(timeit.repeat(lambda: tw.ops.linear(x, w), number=1, repeat=9))
theirs = min(timeit.repeat(lambda: x @ dense.T, number=1, repeat=9))
print(f"8192 x 4096: {ours * 1e3:.2f} ms ({data.nbytes / ours / 1e9:.0f} GB/s).")
print(f"NumPy takes {theirs * 1e3:.1f} ms in float32.")
