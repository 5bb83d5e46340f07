"""The library's operators pass against plain references, whose inputs have structure, ties and rounding."""

import numpy as np
import pytest

import tilewright as tw
from ops import recurrent
from support import bfloat16, float8, random, softmax, topk
from tilewright.tools.verify import cases


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Each further layout of an operator takes seconds to compile, and has tests of its own."""
    small = cases.small
    monkeypatch.setattr(cases, "small", lambda sizes: (c._replace(all_layouts=False) for c in small(sizes)))
    monkeypatch.setattr(cases, "_LONGEST", 300)


def sizes_passed(verdict, dim):
    assert verdict, verdict
    (line,) = (line for line in str(verdict).splitlines() if line.startswith(f"  {dim} = "))
    return {int(size) for size in line.partition("=")[2].removesuffix("only").split(",")}


def indexer(q, k, weights, topk=8, shift=0):
    score = (np.maximum(q @ k.T, 0) * weights[:, :, None]).sum(axis=1)
    return select(score, topk, shift)


def select(score, count, shift):
    t, s = score.shape
    return topk(score, count, sorted=False, where=np.arange(s) <= np.arange(t)[:, None] + s - t + shift)[1]


def paged_indexer(q, k, weights, topk, cu_seqlens_q, seqlens_k, block_table):
    out = np.empty((len(q), topk), int)
    for lo, hi, length, pages in zip(cu_seqlens_q, cu_seqlens_q[1:], seqlens_k, block_table, strict=False):
        out[lo:hi] = indexer(q[lo:hi], np.concatenate(k[pages])[:length], weights[lo:hi], topk)
    return out


def test_the_indexer_passes_and_an_off_by_one_in_its_mask_does_not():
    args = random(6, 4, 16, dtype=bfloat16), random(40, 16, dtype=bfloat16), random(6, 4)
    assert {0, 1, 271} <= sizes_passed(tw.ops.lightning_indexer.verify(indexer, *args, topk=8), "t")
    verdict = tw.ops.lightning_indexer.verify(lambda *a, topk: indexer(*a, shift=-1), *args, topk=8)
    assert "the kernel's source differs" in str(verdict)
    assert not verdict


def test_the_paged_indexer_passes_with_drawn_tables():
    verdict = tw.ops.lightning_indexer.verify(
        paged_indexer,
        *(random(6, 4, 16), random(20, 8, 16), random(6, 4)),
        topk=8,
        cu_seqlens_q=np.int32([0, 1, 4, 6]),
        seqlens_k=np.int32([30, 9, 22]),
        block_table=np.int32([[7, 2, 19, 4, -1], [11, 0, -1, -1, -1], [5, 16, 8, -1, -1]]),
    )
    assert all(len(sizes_passed(verdict, dim)) > 3 for dim in ("t", "n", "b", "width"))


def test_sparse_attention_passes_against_a_dense_mask():
    def reference(q, kv, indices, scale, v_dim):
        named = (indices[:, :, None] == np.arange(len(kv))).any(axis=1)
        return softmax(np.where(named[:, None], q @ kv.T * scale, -np.inf)) @ kv[:, :v_dim]

    indices = topk(random(5, 50), 16, where=random(5, 50) > 0.5)[1]
    args = random(5, 4, 24, dtype=bfloat16), random(50, 24, dtype=bfloat16), indices
    assert {1, 271} <= sizes_passed(
        tw.ops.sparse_attention.verify(reference, *args, scale=0.2, v_dim=16), "t"
    )


def test_kda_step_passes_with_its_pool_of_states():
    def reference(q, k, v, g, beta, states, slots):
        out = np.zeros_like(v)
        for b in np.flatnonzero(slots != -1):
            token = (x[b : b + 1] for x in (q, k, v, g, beta))
            out[b : b + 1], states[slots[b]] = recurrent.kda(*token, states[slots[b]])
        return out

    q, k, v, g = (random(3, 2, 8, seed=seed) for seed in range(4))
    args = q, k, v, -np.abs(g), softmax(random(3, 2)).astype("f4"), random(7, 2, 8, 8), np.int32([4, -1, 1])
    assert {0, 1, 271} <= sizes_passed(tw.ops.kda_step.verify(reference, *args), "b")


@pytest.mark.parametrize("dtype", [tw.int8, tw.float8_e4m3fn], ids=str)
def test_quantize_passes_on_rounding_boundaries_and_a_biased_rounding_does_not(dtype):
    def reference(x, dtype, bias=0.0):
        largest = np.abs(x).max(axis=-1)
        if dtype == float8:
            scale = 2 ** np.ceil(np.log2(np.maximum(largest, 1e-4) / 448))
            return (x / scale[..., None] * (1 - bias)).astype(dtype), scale
        return np.round(x / (largest / 127)[..., None] - bias).astype(dtype), largest / 127

    x = random(9, 64, dtype=bfloat16)
    assert 271 in sizes_passed(tw.ops.quantize.verify(reference, x, dtype), "x.shape[0]")
    assert "result 0 differs" in str(tw.ops.quantize.verify(lambda *a: reference(*a, bias=0.02), x, dtype))
