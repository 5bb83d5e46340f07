"""Attention as a user writes it: a softmax, then a matmul."""

from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, f32, logsumexp, random, softmax, wide
from tilewright import Tensor

Queries, Keys = Annotated[Tensor, "h t d"], Annotated[Tensor, "h s d"]

# Of the query's position, the key's, and a run-time length.
MASKS = {
    "none": lambda i, j, length: None,
    "causal": lambda i, j, length: j <= i,
    "window": lambda i, j, length: (j <= i) & (j > i - 70),
    "length": lambda i, j, length: j < length,
    "late": lambda i, j, length: (j >= length) & (i % 3 != 0),  # whole first blocks, and whole rows
}


def attention(q: Queries, k: Keys, v: Keys, length: tw.Int, mask):
    t, s = q.shape[1], k.shape[1]
    keep = mask(tw.arange(t)[:, None] + (s - t), tw.arange(s), length)
    z = q @ k.mT * 0.25
    return tw.softmax(z, where=keep).astype(v.dtype) @ v, tw.logsumexp(z, axis=-1, where=keep)


def reference(q, k, v, length, mask):
    t, s = q.shape[1], k.shape[1]
    keep = mask(np.arange(t)[:, None] + (s - t), np.arange(s), length)
    z = np.where(True if keep is None else keep, wide(q) @ wide(k).mT * 0.25, -np.inf)
    return softmax(z) @ wide(v), logsumexp(z, axis=-1)


@pytest.mark.parametrize(
    ("mask", "dtype"), [*((mask, np.float32) for mask in MASKS), ("causal", bfloat16), ("late", bfloat16)]
)
def test_masked_attention(jit, mode, mask, dtype):
    kernel = jit(attention, dynamic="t s")
    large = [(150, 2100, 1300), (1, 20_000, 17_000)] if mode == "compiled" else []
    for t, s, length in (0, 5, 2), (3, 0, 0), (9, 4, 0), (7, 200, 130), *large:
        q, k, v = (random(2, n, 24, dtype=dtype, seed=i) for i, n in enumerate((t, s, s)))
        out, lse = kernel(q, k, v, length, MASKS[mask])
        expected, expected_lse = reference(q, k, v, length, MASKS[mask])
        assert_close(out, expected, tolerance=1e-2 if dtype == bfloat16 else 1e-5)
        assert_close(lse, expected_lse)


def test_a_nan_score_under_the_mask_is_absent(jit):
    q, k, v = random(1, 5, 8), random(1, 900, 8), random(1, 900, 8, seed=1)
    k[:, 333:] = np.nan
    out, lse = jit(attention, tiles={"s": 64})(q, k, v, 333, MASKS["length"])
    expected, expected_lse = reference(q, k, v, 333, MASKS["length"])
    assert_close(out, expected)
    assert_close(lse, expected_lse)


def test_large_scores_that_keep_rising_do_not_overflow(jit):
    q, v = np.full((1, 2, 1), 4, np.float32), random(1, 1000, 1)
    k = np.linspace(-3000, 3000, 1000, dtype=np.float32).reshape(1, -1, 1)
    out, lse = jit(attention, tiles={"s": 32})(q, k, v, 0, MASKS["none"])
    expected, expected_lse = reference(q, k, v, 0, MASKS["none"])
    assert_close(out, expected)
    assert_close(lse, expected_lse)


def test_gathered_attention_ignores_padding(jit):
    @jit(dynamic="n m")
    def kernel(q, kv: Annotated[Tensor, "n 1"], indices: Annotated[Tensor, "m"]):
        rows = tw.take(kv, indices, fill=0)
        z = q @ rows.T
        return tw.softmax(z, where=indices >= 0) @ rows, tw.logsumexp(z, axis=-1, where=indices >= 0)

    def run(values, indices):
        return kernel(np.zeros((1, 1), np.float32), f32(*values)[:, None], np.array(indices, np.int32))

    assert_equal(run([10, 20, 30], [-1] * 128 + [1, 2])[0], [[25]])
    assert_equal(run([np.nan, 4, 8, np.nan], [1, -1, 2])[0], [[6]])
    out, lse = run([10, 20, 30], [-1] * 130)
    assert_equal(out, [[0]])
    assert_equal(lse, [-np.inf])


def test_the_bits_do_not_depend_on_the_thread_count(threads):
    @tw.jit(dynamic="t s")
    def kernel(q: Queries, k: Keys, v: Keys, lengths):
        ragged, counts = tw.empty(q.shape), tw.zeros(q.shape[2])
        for h in tw.parallel(q.shape[0]):
            ragged[h] = tw.softmax(q[h] @ k[h, : lengths[h]].T) @ v[h, : lengths[h]]
        out, lse = attention(q, k, v, 0, MASKS["causal"])
        tw.add_at(counts, out.argmax(-1), lse)
        return ragged, out, counts

    for t, s in (1, 30_000), (200, 1500):
        arguments = *(random(3, n, 32, seed=i) for i, n in enumerate((t, s, s))), np.array([s, 0, s // 7])
        bits = []
        for count in 1, 2, 7, 64:
            threads(count)
            bits.append([result.tobytes() for result in kernel(*arguments)])
        assert all(other == bits[0] for other in bits)


def test_a_softmax_that_is_written_out_gives_numpys_nans(jit):
    @jit
    def kernel(z, v):
        terms = tw.exp(z - z.max(axis=1, keepdims=True))
        return terms @ v, terms.sum(axis=1)

    z, v = random(3, 40), abs(random(40, 8))
    z[0], z[1, 5] = -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        terms = np.exp(wide(z) - z.max(axis=1, keepdims=True))
    for actual, expected in zip(kernel(z, v), (terms @ v, terms.sum(axis=1)), strict=True):
        assert_close(actual, expected)


def by_hand(z, v, gate):
    e = tw.exp(z - z.max(1, keepdims=True, where=True))
    return (e / e.sum(1, keepdims=True)) @ v + e.sum(1, keepdims=True)


@pytest.mark.parametrize(
    "attend",
    [
        by_hand,
        lambda z, v, gate: (tw.softmax(z) * gate) @ v,
        lambda z, v, gate: tw.softmax(tw.concatenate([z, gate], 1))[:, :-1] @ v,
    ],
    ids=["by_hand", "gated", "sink"],
)
def test_attention_to_no_keys_is_zero_whatever_scales_it(attend):
    @tw.jit(dynamic="s")
    def kernel(q, k: Annotated[Tensor, "s d"], gate):
        return attend(q @ k.T, k, gate)

    gate = np.array([[np.nan], [np.inf], [0]], np.float32)
    assert_equal(kernel(random(3, 32), random(0, 32), gate), np.zeros((3, 32), np.float32))
