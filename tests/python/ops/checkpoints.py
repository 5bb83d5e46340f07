"""Weights in each format that checkpoints use, and products with them in float64."""

import numpy as np

from support import fenced, float8, random, wide


def stored(*shape, dtype, exact=False):
    """Values, their scales or None, and what the two stand for, of about unit gain.

    With `exact`, FP8 scales are powers of two, so that widening the weights to bfloat16 rounds nothing.
    """
    *stack, rows, depth = shape
    if dtype == np.int8:
        values = np.random.default_rng(shape).integers(-128, 128, shape, np.int8)
        scale = np.exp(random(*stack, rows) / 4) / np.float32(70 * depth**0.5)
        return fenced(values, "end"), fenced(scale, "end"), wide(values) * scale[..., None]
    if dtype == float8:
        values = np.clip(100 * random(*shape), -448, 448).astype(float8)
        scale = np.exp(random(*stack, -(-rows // 128), -(-depth // 128)) / 2) / np.float32(100 * depth**0.5)
        scale = 2 ** np.round(np.log2(scale)) if exact else scale
        each = scale[..., np.arange(rows)[:, None] // 128, np.arange(depth) // 128]
        return fenced(values, "end"), fenced(scale, "end"), wide(values) * each
    values = (random(*shape) / depth**0.5).astype(dtype)
    return fenced(values, "end"), None, wide(values)


def activations(tokens, depth, dtype):
    """Rows of several magnitudes, with no item near a tie when it is rounded to int8."""
    steps = np.clip(np.round(40 * random(tokens, depth)), -126, 126)
    steps += np.where(np.abs(steps) < 32, np.resize([0.25, -0.25, 0], depth), 0)
    steps[:, ::32] = 127
    return fenced((steps * 2.0 ** -(5 + np.arange(tokens)[:, None] % 2)).astype(dtype), "end")


def as_seen_by(x, dtype):
    """x in float64, after the rounding that goes with weights of `dtype`."""
    if dtype != np.int8:
        return wide(x)
    blocks = np.split(wide(x), range(32, x.shape[-1], 32), axis=-1)
    steps = [np.maximum(np.abs(block).max(axis=-1, keepdims=True), 1e-300) / 127 for block in blocks]
    return np.concatenate([np.round(b / step) * step for b, step in zip(blocks, steps, strict=True)], axis=-1)


def to_torch(torch, x):
    """A tensor on the same memory, for types that NumPy lacks too."""
    return None if x is None else torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name))
