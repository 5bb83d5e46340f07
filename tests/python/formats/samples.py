"""Random storage."""

import numpy as np

from support import fenced

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
# Where each GGUF block has its float16s.
HALVES = {"Q4_1": [0, 2], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "MXFP4": []}


def random_bytes(*shape, seed=0):
    return fenced(np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8), "end")


def nibbles(x):
    """The low one of each byte first."""
    return np.stack([x & 15, x >> 4], axis=-1).reshape(*x.shape[:-1], -1)


def gguf_tensor(name, *shape):
    """Its bytes, and what the `gguf` package says that they stand for."""
    import gguf

    kind = gguf.GGMLQuantizationType[name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random_bytes(*shape[:-1], shape[-1] // weights, size)
    for at in HALVES.get(name, [0]):
        halves = np.random.default_rng(at).uniform(-0.01, 0.01, (*blocks.shape[:-1], 1))
        blocks[..., at : at + 2] = halves.astype(np.float16).view(np.uint8)
    if name == "MXFP4":
        blocks[..., 0] = blocks[..., 0] % 4 + 120
    data = blocks.reshape(*shape[:-1], -1)
    return data, gguf.quants.dequantize(data, kind).astype(np.float64)
