"""Tutorial 2: attention. Run it with `python examples/tutorials/02_attention.py`.

    out = softmax(q kᵀ / sqrt(d)) v,   where a query sees no later key

Taken step by step, this writes a [heads, queries, keys] tensor to memory, and then throws half of it away.
FlashAttention avoids both by hand: it walks over tiles of keys with a running maximum and sum, and stops at
the diagonal. Here the compiler derives that from the formula.
"""

import timeit
from typing import Annotated

import numpy as np

import tilewright as tw
from tilewright import Tensor


# ---- The kernel
#
# Two things make it fast, and neither is a hint. A softmax that feeds a product becomes an online softmax, so
# the logits exist a tile at a time. And a mask that compares `tw.arange`s is known for a whole tile at once,
# so the tiles that it excludes are never computed.
@tw.jit(dynamic="t s")
def attention(
    q: Annotated[Tensor, "h t d"], k: Annotated[Tensor, "h s d"], v: Annotated[Tensor, "h s e"]
) -> Tensor:
    _, queries, size = q.shape  # `queries` is a run-time integer, and `size` a Python one
    keys = k.shape[1]
    # The queries are the last tokens, so this serves a whole prompt and a single new token alike.
    visible = tw.arange(keys) <= tw.arange(queries)[:, None] + (keys - queries)
    # An item that `where=` excludes is absent: there is no -inf to add.
    p = tw.softmax(q @ k.mT * size**-0.5, where=visible)
    # p is float32. Rounded to the values' type, as in PyTorch, it makes a faster product. The sum is float32.
    return (p.astype(v.dtype) @ v).astype(q.dtype)


def in_numpy(q, k, v):
    queries, keys = q.shape[1], k.shape[1]
    logits = np.where(np.tri(queries, keys, keys - queries, bool), q @ k.mT * q.shape[2] ** -0.5, -np.inf)
    p = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return p @ v / p.sum(axis=-1, keepdims=True)


def inputs(heads, queries, keys, size):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((heads, rows, size)).astype(tw.bfloat16) for rows in (queries, keys, keys)]


# ---- A check at odd shapes
#
# One compilation serves all three. The tolerance is bfloat16's rounding, scaled to the output.
for queries, keys in [(1, 1), (1, 777), (131, 259)]:
    arguments = inputs(3, queries, keys, 40)
    expected = in_numpy(*(a.astype(np.float64) for a in arguments))
    error = np.abs(attention(*arguments).astype(np.float64) - expected).max() / np.abs(expected).max()
    assert error < 1e-2, error
print("Correct for 1 x 1, 1 x 777 and 131 x 259 queries and keys.")

# ---- Timing
#
# Count only the products on or below the diagonal. NumPy gets float32, as it has no fast bfloat16.
heads, tokens, size = 4, 2048, 128
arguments = inputs(heads, tokens, tokens, size)
widened = [a.astype(np.float32) for a in arguments]
ours = min(timeit.repeat(lambda: attention(*arguments), number=1, repeat=5))
theirs = min(timeit.repeat(lambda: in_numpy(*widened), number=1, repeat=3))
gflop = 2 * heads * tokens * (tokens + 1) * size / 1e9
print(
    f"{tokens} tokens: {ours * 1e3:.1f} ms ({gflop / ours:.0f} GFLOP/s); NumPy takes {theirs * 1e3:.1f} ms."
)
