"""Model-written, through `tilewright mcp`. README.md has the request."""

import numpy as np


def window_attention(q, k, v, window, cap):
    t, h, d = q.shape
    k, v = (np.repeat(a, h // k.shape[1], axis=1) for a in (k, v))
    z = np.einsum("ihd,jhd->hij", q, k, optimize=True) / np.sqrt(d)
    z = cap * np.tanh(z / cap)
    back = np.arange(t)[:, None] - np.arange(t)[None, :]
    z = np.where((back >= 0) & (back < window), z, -np.inf)
    p = np.exp(z - z.max(axis=-1, keepdims=True))
    p /= p.sum(axis=-1, keepdims=True)
    return np.einsum("hij,jhd->ihd", p, v, optimize=True)
