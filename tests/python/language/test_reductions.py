from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, f32, logsumexp, random, softmax, type_name, wide
from tilewright import Tensor


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2)], ids=str)
def test_reductions_along_axes(jit, axis):
    def formulas(m, x):
        return m.sum(x, axis), x.mean(axis=axis), m.max(x, axis=axis, keepdims=True), x.min(axis)

    x = random(5, 19, 37) + 1
    results = jit(lambda x: (*formulas(tw, x), tw.logsumexp(x, axis), tw.softmax(x, axis=axis)))(x)
    expected = *formulas(np, wide(x)), logsumexp(x, axis), softmax(x, axis)
    for actual, reference in zip(results, expected, strict=True):
        assert_close(actual, reference)


def test_result_types(jit):
    def formulas(i, m, h):
        return i.sum(), i.cumsum(), i.mean(), i.max(), m.sum(), m.max(), m.min(), h.sum(), h.max(), h.argmax()

    i, m, h = np.full(300, 100, np.int8), random(300, dtype=np.bool_), np.ones(300, bfloat16)
    dtypes = "i8", "i8", "f4", "i1", "i8", "?", "?", "f4", "f4", "i4"
    for actual, expected, dtype in zip(jit(formulas)(i, m, h), formulas(i, m, wide(h)), dtypes, strict=True):
        assert_equal(actual, expected, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64], ids=type_name)
def test_argmax_and_argmin_take_the_first_of_equals(jit, dtype):
    def formulas(m, x):
        return m.argmax(x), x.argmin(), x.argmax(axis=0), m.argmin(x, axis=1), x.argmax(-1, keepdims=True)

    x = (random(23, 301, dtype=np.int8) // 8).astype(dtype)
    for actual, expected in zip(jit(formulas)(tw, x), formulas(np, x), strict=True):
        assert_equal(actual, expected, np.int32)


def test_nan_wins_as_in_numpy(jit):
    def formulas(x):
        return x.max(1), x.min(1), x.argmax(1), x.argmin(1), x.sum(1)

    x = np.arange(3 * 41, dtype=np.float32).reshape(3, 41)
    x[0, [7, 30]] = x[1, 40] = np.nan
    for actual, expected in zip(jit(formulas)(x), formulas(x), strict=True):
        assert_equal(actual, expected)


def test_cumsum(jit):
    def formulas(m, x):
        return m.cumsum(x), x.cumsum(axis=0), m.cumsum(x, -1), x[:, ::-1].cumsum(1)

    x = random(7, 333) + 1
    for actual, expected in zip(jit(formulas)(tw, x), formulas(np, wide(x)), strict=True):
        assert_close(actual, expected, tolerance=1e-5)


def test_padding_does_not_enter_a_reduction(jit):
    results = jit(lambda z, n: (tw.exp(z).sum(), n.max(), (-n).min(), n.argmax()))(
        f32(0, 0, 0), f32(-3, -2, -5)
    )
    assert [r.item() for r in results] == [3, -2, 2, 1]


def test_long_sums_are_as_accurate_as_numpys(jit):
    x = np.full(1 << 21, 0.1, np.float32)
    total, mean, columns = jit(lambda x: (x.sum(), x.mean(), x.reshape(-1, 2).sum(0)))(x)
    assert_close(total, wide(x).sum())
    assert_close(mean, wide(x).mean())
    assert_close(columns, wide(x).reshape(-1, 2).sum(0), tolerance=1e-4)


def test_an_excluded_item_is_absent_whatever_it_holds(jit):
    @jit
    def kernel(x, keep):
        reductions = tw.sum, tw.mean, tw.max, tw.min, tw.logsumexp, tw.argmax, tw.argmin, tw.softmax
        return tuple(reduce(x, axis=1, where=keep) for reduce in reductions)

    x, keep = random(6, 45) + 1, random(45, dtype=np.bool_)
    x[:, ~keep] = np.resize(f32(np.nan, np.inf, -np.inf, 1e30), (~keep).sum())
    *values, argmax, argmin, weights = kernel(x, keep)
    kept = wide(x[:, keep])
    for actual, reduce in zip(values, (np.sum, np.mean, np.max, np.min, logsumexp), strict=True):
        assert_close(actual, reduce(kept, axis=1))
    assert_equal(argmax, np.flatnonzero(keep)[kept.argmax(1)])
    assert_equal(argmin, np.flatnonzero(keep)[kept.argmin(1)])
    assert_close(weights, softmax(np.where(keep, x, -np.inf)))


def test_an_infinite_score_follows_the_formula(jit):
    x = f32(1, 2, np.inf, 3)
    with np.errstate(invalid="ignore"):
        expected = np.exp(wide(x)) / np.exp(wide(x)).sum()
    np.testing.assert_array_equal(jit(lambda x: tw.softmax(x))(x), expected)


def test_everything_excluded(jit):
    @jit
    def kernel(x, keep):
        reductions = tw.sum, tw.max, tw.min, tw.logsumexp, tw.argmax, tw.softmax
        return tuple(reduce(x, axis=0, where=keep) for reduce in reductions)

    results = kernel(f32(1, np.nan, 3), np.zeros(3, np.bool_))
    for actual, expected in zip(results, (0, -np.inf, np.inf, -np.inf, -1, [0, 0, 0]), strict=True):
        assert_equal(actual, expected)


def test_softmax_of_extreme_rows(jit):
    x = np.array([[-np.inf] * 3, [1e30, -1e30, 1e30], [-np.inf, -1e4, -np.inf]], np.float32)
    weights, total = jit(lambda x: (tw.softmax(x), tw.logsumexp(x, axis=-1)))(x)
    assert_close(weights, [[0, 0, 0], [0.5, 0, 0.5], [0, 1, 0]])
    assert_equal(total, f32(-np.inf, 1e30, -1e4))


def test_attention_whose_first_block_is_fully_masked(jit):
    @jit
    def attend(z, v, keep):
        return tw.softmax(z, where=keep) @ v, tw.logsumexp(z, where=keep)

    z, v = np.zeros(130, np.float32), f32(*[10] * 128, 20, 30)
    assert_close(attend(z, v, np.arange(130) >= 128)[0], 25)
    assert [r.item() for r in attend(z, v, np.zeros(130, np.bool_))] == [0, -np.inf]


def test_a_mask_is_not_a_product_with_zero(jit):
    kernel = jit(lambda rows, keep: (tw.softmax(tw.zeros(4), where=keep) * rows).sum(where=keep))
    assert_close(kernel(f32(np.nan, 4, 8, np.nan), np.array([False, True, True, False])), 6)


def test_reductions_over_a_dynamic_axis(jit):
    @jit(dynamic="m n")
    def kernel(x: Annotated[Tensor, "m n"]):
        return x.sum(1), x.sum(0), x.cumsum(1), tw.softmax(x), x.sum()

    for shape in (0, 0), (3, 0), (0, 3), (1, 1), (2, 17), (67, 1025):
        x = wide(random(*shape) + 1)
        expected = x.sum(1), x.sum(0), x.cumsum(1), softmax(x), x.sum()
        for actual, reference in zip(kernel(x.astype(np.float32)), expected, strict=True):
            assert_close(actual, reference, tolerance=1e-5)


def test_add_and_rms_norm(jit):
    @jit
    def kernel(x, residual, weight):
        h = x + residual
        y = h * tw.rsqrt((h * h).mean(axis=-1, keepdims=True) + 1e-6) * weight
        return y.astype(x.dtype), h.astype(x.dtype)

    x, residual, weight = random(9, 717, dtype=bfloat16), random(9, 717, dtype=bfloat16, seed=1), random(717)
    h = wide(x) + wide(residual)
    y, total = kernel(x, residual, weight)
    assert_close(y, h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-6) * weight, bfloat16)
    assert_close(total, h, bfloat16)


def test_any_and_all(jit):
    def formulas(x, m):
        return (x > 2).any(axis=1), x.all(), (x > -1).all(axis=0, keepdims=True, where=m), x[:0].any()

    x, m = random(40, 37), random(40, 37, dtype=np.bool_)
    for actual, expected in zip(jit(formulas)(x, m), formulas(x, m), strict=True):
        assert_equal(actual, expected, np.bool_)


def test_a_mask_that_wraps_or_has_a_huge_bound_hides_no_tile(jit):
    def sums(x: Annotated[Tensor, "n"], bound: tw.Int):
        position = tw.arange(x.shape[0])
        return x.sum(where=position * 2654435761 * 2654435761 < 0), x.sum(where=5 - position <= bound)

    hashed, bounded = jit(sums, dynamic="n", tiles={"n": 64})(np.ones(3000, np.float32), 2**63 - 1)
    assert hashed == (np.arange(3000) * 2654435761 * 2654435761 < 0).sum()
    assert bounded == 3000


def test_logsumexp_of_a_long_product_takes_one_pass(jit):
    def loss(h: Annotated[Tensor, "t d"], w: Annotated[Tensor, "v d"]):
        return tw.logsumexp(h @ w.T, axis=-1)

    h, w = random(9, 8), random(5001, 8)
    assert_close(jit(loss, dynamic="t v")(h, w), logsumexp(wide(h) @ wide(w).T, -1))
    assert (
        tw.jit(loss)
        .source(np.empty((8192, 128), bfloat16), np.empty((131072, 128), bfloat16))
        .count("tl::matmul")
        == 1
    )
