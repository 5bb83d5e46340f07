from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import STORAGE, assert_close, assert_equal, bfloat16, random, softmax, type_name, wide
from tilewright import Tensor


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, *STORAGE], ids=type_name)
def test_every_type_at_odd_sizes(jit, dtype):
    @jit(dynamic="m k n")
    def kernel(a: Annotated[Tensor, "m k"], b: Annotated[Tensor, "k n"], c: Annotated[Tensor, "n k"]):
        return a @ b, a @ c.T

    result_type = {np.int8: np.int32, np.float64: np.float64}.get(dtype, np.float32)
    for m, k, n in (1, 1, 1), (2, 0, 3), (0, 4, 3), (1, 301, 67), (13, 7, 1), (37, 131, 83), (5, 1031, 19):
        a, b = random(m, k, dtype=dtype), random(k, n, dtype=dtype, seed=1)
        for actual in kernel(a, b, b.T.copy()):
            assert_close(actual, wide(a) @ wide(b), result_type, tolerance=0 if dtype == np.int8 else None)


def test_int8_extremes_do_not_saturate(jit):
    a = np.array([[-128] * 67, [127] * 67], np.int8)
    assert_equal(jit(lambda a: a @ a.T)(a), a.astype(int) @ a.T.astype(int), np.int32)


def test_an_empty_contraction_gives_zeros(jit):
    assert_equal(jit(lambda a, b: a @ b)(random(2, 0), random(0, 3)), np.zeros((2, 3)), np.float32)


def test_vectors_and_batches_broadcast(jit):
    def formulas(m, a, b, v):
        return a @ b, a @ v, v @ b, v @ v, m.matmul(a[0, 0], b), a @ b[0]

    arguments = random(2, 1, 5, 19), random(3, 19, 7), random(19)
    for actual, expected in zip(
        jit(formulas)(tw, *arguments), formulas(np, *map(wide, arguments)), strict=True
    ):
        assert_close(actual, expected)


def test_einsum(jit):
    def formulas(m, a, b, s):
        return (
            m.einsum("bij,bjk->bik", a, b),
            m.einsum("bij, bjk -> ki", a, b),
            m.einsum("ij,jk", a[0], b[0]),
            m.einsum("...ij,...jk->...ik", a, b),
            m.einsum("bij,bjk,kl->bil", a, b, s),
            m.einsum("bij->jb", a),
            m.einsum("i,j->ij", s[0], s[1]),
            m.einsum("ii->i", s),
            m.einsum("ij,ij->", s, s),
        )

    arguments = random(3, 5, 17), random(3, 17, 6), random(6, 6)
    for actual, expected in zip(
        jit(formulas)(tw, *arguments), formulas(np, *map(wide, arguments)), strict=True
    ):
        assert_close(actual, expected)


def test_a_gated_mlp(jit):
    x, up, gate, down = random(11, 48), random(48, 100) / 7, random(48, 100, seed=1) / 7, random(100, 48)
    g = wide(x) @ gate
    expected = (g / (1 + np.exp(-g)) * (wide(x) @ up)) @ down + x
    kernel = jit(lambda x, up, gate, down: (tw.silu(x @ gate) * (x @ up)) @ down + x)
    assert_close(kernel(x, up, gate, down), expected)


def test_causal_attention(jit):
    @jit(dynamic="t")
    def attention(
        q: Annotated[Tensor, "h t d"], k: Annotated[Tensor, "h t d"], v: Annotated[Tensor, "h t d"]
    ):
        position = tw.arange(q.shape[1])
        return tw.softmax(q @ k.mT * q.shape[2] ** -0.5, where=position[:, None] >= position) @ v

    for t in 1, 70:
        q, k, v = (random(2, t, 24, seed=seed) for seed in range(3))
        z = np.where(np.tri(t, dtype=bool), wide(q) @ wide(k).mT * 24**-0.5, -np.inf)
        assert_close(attention(q, k, v), softmax(z) @ v)


def test_one_compilation_serves_few_rows_and_many():
    @tw.jit(dynamic="t")
    def linear(x: Annotated[Tensor, "t d"], w: Annotated[Tensor, "n d"]):
        return x @ w.T

    w = random(600, 4096, dtype=bfloat16)
    for rows in 0, 1, 2, 3, 5, 9, 17, 33, 65, 129, 257:
        x = random(rows, 4096, dtype=bfloat16)
        assert_close(linear(x, w), wide(x) @ wide(w).T)


def test_a_last_block_of_one():
    @tw.jit(dynamic="t", tiles={"d": 16})
    def kernel(a: Annotated[Tensor, "t d"], v: Annotated[Tensor, "t e"]):
        return tw.softmax(a @ a.mT) @ v

    a, v = np.asfortranarray(random(160, 17, dtype=bfloat16)), random(160, 33)
    assert_close(kernel(a, v), softmax(wide(a) @ wide(a).T) @ wide(v), tolerance=1e-5)


def test_rows_that_no_result_has_still_get_a_plan_for_a_few():
    @tw.jit(dynamic="t kept")
    def last(x: Annotated[Tensor, "t d"], w, kept: Annotated[Tensor, "kept"]):
        return tw.cumsum(x @ w.T, axis=0)[kept]

    x, w, kept = np.zeros((1, 1024), np.float32), np.zeros((2048, 1024), np.float32), np.zeros(1, int)
    assert "dot products" in str(last.explain(x, w, kept))


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8], ids=type_name)
def test_a_few_rows_read_a_wide_matrix_as_it_lies(dtype):
    @tw.jit(dynamic="t")
    def kernel(x: Annotated[Tensor, "t d"], w):
        return x @ w.astype(x.dtype)

    w = random(1003, 2051, dtype=dtype)
    for rows in 0, 1, 3, 6, 40:
        x = random(rows, 1003)
        assert_close(kernel(x, w), wide(x) @ wide(w))
    assert "scaled rows" in str(kernel.explain(x[:1], w))


def test_one_row_reads_a_gathered_matrix_as_it_lies():
    kernel = tw.jit(lambda x, w, rows: x @ w[rows])
    x, w, rows = random(1, 517, dtype=bfloat16), random(900, 2051, dtype=bfloat16), np.arange(517) * 7 % 900
    assert_close(kernel(x, w, rows), wide(x) @ wide(w)[rows])
    assert "scaled rows" in str(kernel.explain(x, w, rows))


def test_explain_points_out_a_mixed_product():
    z, v = random(64, 64), random(64, 64, dtype=bfloat16)
    for weights in (lambda z: z), tw.softmax:
        mixed = tw.jit(lambda z, v, weights: weights(z) @ v).explain(z, v, weights)
        rounded = tw.jit(lambda z, v, weights: weights(z).astype(v.dtype) @ v).explain(z, v, weights)
        assert "mixed product" in mixed
        assert "mixed product" not in rounded
        assert ("online softmax" in rounded) == ("online softmax" in mixed) == (weights is tw.softmax)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8])
def test_each_small_count_of_tokens(dtype):
    @tw.jit(dynamic="t")
    def linear(x: Annotated[Tensor, "t k"], w: Tensor):
        return x @ w.T

    w = (20 * random(301, 1100, seed=1)).astype(dtype)[:, :1030]
    for tokens in 1, 8, 9, 12, 15, 16, 17:
        x = (20 * random(tokens, 1030)).astype(dtype)
        assert_close(linear(x, w).astype(np.float32), wide(x) @ wide(w).T)
