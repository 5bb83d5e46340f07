"""Model-written, through `tilewright mcp`. README.md has the request."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor

BLOCK = 64


@tw.jit(dynamic="t")
def window_attention(
    q: Annotated[Tensor, "t h d"],
    k: Annotated[Tensor, "t g d"],
    v: Annotated[Tensor, "t g d"],
    window: int = 128,
    cap: float = 50.0,
) -> Tensor:
    t, h, d = q.shape
    share = h // k.shape[1]
    o = tw.empty_like(q)
    for block in tw.parallel((t + BLOCK - 1) // BLOCK):
        start = block * BLOCK
        stop, first = min(start + BLOCK, t), max(start - window + 1, 0)
        back = tw.arange(start, stop)[:, None] - tw.arange(first, stop)[None, :]
        seen = (back >= 0) & (back < window)
        for head in tw.parallel(h):
            z = q[start:stop, head] @ k[first:stop, head // share].T
            p = tw.softmax(cap * tw.tanh(z * (d**-0.5 / cap)), where=seen)
            o[start:stop, head] = p.astype(v.dtype) @ v[first:stop, head // share]
    return o


def example_inputs(t=1024, seed=0):
    import ml_dtypes
    import numpy as np

    h = 8
    g = 2
    d = 64
    if not (t >= 1):
        raise ValueError("the specification requires t >= 1")
    rng = np.random.default_rng(seed)
    return (
        np.array(rng.normal(0.0, (1.0, 20.0)[seed % 2], (t, h, d)), ml_dtypes.bfloat16),  # q
        np.array(rng.normal(0.0, 1.0, (t, g, d)), ml_dtypes.bfloat16),  # k
        np.array(rng.normal(0.0, 1.0, (t, g, d)), ml_dtypes.bfloat16),  # v
        128,  # window
        50.0,  # cap
    )
