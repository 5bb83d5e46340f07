"""Tutorial 3: a ragged batch over a paged cache. Run it with `python examples/tutorials/03_paged_ragged.py`.

A server decodes many requests at once. Their lengths differ and keep growing, so their keys and values lie in
pages of a shared pool, and row b of a block table lists the pages of request b. Padding every request to the
longest wastes work, and copying its pages together doubles the traffic to memory. This kernel does neither.
"""

import timeit
from typing import Annotated

import numpy as np

import tilewright as tw
from tilewright import Tensor

PAGE = 16


# A plain function that a kernel calls is fused into it. Indexing by a tensor gathers, but makes no copy: the
# product that reads these rows looks up their pages as it goes.
def rows(cache: Tensor, pages: Tensor, length: Tensor) -> Tensor:
    return cache[pages[: (length + PAGE - 1) // PAGE]].reshape(-1, cache.shape[2])[:length]


# ---- The kernel
#
# One new token for each request, whose heads share their keys and values.
@tw.jit(dynamic="b pages width")
def decode(
    q: Annotated[Tensor, "b h d"],
    k: Annotated[Tensor, "pages 16 d"],
    v: Annotated[Tensor, "pages 16 d"],
    table: Annotated[Tensor, "b width"],
    lengths: Annotated[Tensor, "b"],
) -> Tensor:
    out = tw.empty(q.shape, q.dtype)
    # `tw.parallel` promises that the iterations are independent. Each is also split into tiles, so one long
    # request does not leave the other cores idle.
    for b in tw.parallel(q.shape[0]):
        length = lengths[b]  # a run-time scalar, which can bound a slice
        # A slice would clamp a bad length silently, as NumPy's does. This raises a ValueError.
        assert 0 <= length <= table.shape[1] * PAGE, f"request {b} has a length of {length}"
        logits = q[b] @ rows(k, table[b], length).T * q.shape[2] ** -0.5
        out[b] = tw.softmax(logits).astype(v.dtype) @ rows(v, table[b], length)
    return out


def in_numpy(q, k, v, table, lengths):
    out = np.zeros_like(q)
    for b, length in enumerate(lengths):
        keys, values = (x[table[b, : -(-length // PAGE)]].reshape(-1, q.shape[2])[:length] for x in (k, v))
        logits = q[b] @ keys.T * q.shape[2] ** -0.5
        p = np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-np.inf))
        out[b] = p / p.sum(axis=-1, keepdims=True) @ values
    return out


def inputs(lengths, heads, size):
    """Shuffled pages. What is not in use is -1 in the table and NaN in the caches."""
    rng, lengths = np.random.default_rng(0), np.array(lengths, np.int32)
    used = np.arange(0, lengths.max(), PAGE) < lengths[:, None]
    table = np.full(used.shape, -1, np.int32)
    table[used] = rng.permutation(used.sum())
    k, v = np.full((2, used.sum(), PAGE, size), np.nan, np.float32)
    for b, length in enumerate(lengths):
        slots = table[b, np.arange(length) // PAGE], np.arange(length) % PAGE
        k[slots], v[slots] = rng.standard_normal((2, length, size), np.float32)
    return rng.standard_normal((len(lengths), heads, size), np.float32), k, v, table, lengths


# ---- A check at odd shapes
#
# An empty request, and lengths on both sides of a page's end. A NaN that was read would show.
q, k, v, table, lengths = inputs([0, 1, 15, 16, 17, 333], heads=5, size=24)
expected = in_numpy(*(x.astype(np.float64) for x in (q, k, v)), table, lengths)
np.testing.assert_allclose(decode(q, k, v, table, lengths), expected, atol=1e-5, equal_nan=False)
print(f"Correct for lengths {lengths}.")

# Every run-time index is checked, so a bad page number is an error, and not a read of someone else's memory.
table[5, 2] = 1_000_000
try:
    decode(q, k, v, table, lengths)
except IndexError as error:
    print(f"A bad page is refused: {error}")
else:
    raise AssertionError("a bad page went unnoticed")

# ---- Timing
#
# One request has more keys than all the others together.
arguments = inputs([40_000, *range(100, 3000, 200)], heads=16, size=128)
ours = min(timeit.repeat(lambda: decode(*arguments), number=1, repeat=5))
theirs = min(timeit.repeat(lambda: in_numpy(*arguments), number=1, repeat=5))
print(f"{arguments[-1].sum():,} keys in 16 requests: {ours * 1e3:.1f} ms; NumPy takes {theirs * 1e3:.1f} ms.")
