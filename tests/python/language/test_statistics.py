"""Variances, products, running products and extremes, and log_softmax."""

import warnings
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, f32, logsumexp, random, type_name, wide
from tilewright import Tensor


def interpret(function, *arguments):
    return tw.jit(function).interpret(*arguments)


def statistics(m, x, keep):
    factors = 1 + x / 16
    return (
        m.var(x, axis=0, ddof=1, keepdims=True),
        m.std(x, axis=1, ddof=0.5, where=keep),
        m.prod(factors, axis=1, where=keep),
        factors.prod(0),
        m.cumprod(factors, axis=1),
        factors.cumprod(0),
    )


def test_statistics_along_and_across_a_dynamic_axis(jit):
    @jit(dynamic="n")
    def kernel(x: Annotated[Tensor, "t n"], keep: Annotated[Tensor, "n"]):
        return *statistics(tw, x, keep), tw.log_softmax(x, where=keep)

    for shape in ((7, 37), (7, 1100)):
        x, keep = random(*shape), random(shape[1], dtype=np.bool_)
        masked = np.where(keep, x, -np.inf)
        logs = masked - logsumexp(masked, 1, keepdims=True)
        for actual, expected in zip(kernel(x, keep), (*statistics(np, wide(x), keep), logs), strict=True):
            assert_close(actual, expected, tolerance=4e-6)


def test_running_extremes_and_integer_products(jit):
    def formulas(cummax, cummin, x, n):
        extremes = [f(y, axis) for f in (cummax, cummin) for y in (x, n) for axis in (0, 1)]
        return *extremes, n.cumprod(1), n.cumprod(0), n.prod(1)

    x, n = random(5, 43) + np.linspace(-3, 3, 43, dtype=np.float32), random(5, 43, dtype=np.int32) | 1
    x[1, 20], x[2, :3], x[3, 9], n[0, :2] = np.nan, -np.inf, np.inf, -(2**31)
    found = jit(lambda x, n: formulas(tw.cummax, tw.cummin, x, n))(x, n)
    for actual, expected in zip(
        found, formulas(np.maximum.accumulate, np.minimum.accumulate, x, n), strict=True
    ):
        assert_equal(actual, expected, expected.dtype)


def test_a_long_product_has_the_same_bits_at_any_thread_count(threads):
    x = 1 + random(300_000, dtype=np.float64) / 1000
    kernel, found = tw.jit(lambda x: x.prod(), dynamic="..."), []
    for count in (1, 2, 5):
        threads(count)
        found.append(kernel(x))
    assert_close(found[0], x.prod(), np.float64, 1e-12)
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("dtype", [np.float64, bfloat16, np.int8, np.bool_], ids=type_name)
def test_result_types(dtype):
    x = random(2, 3, dtype=dtype)
    real = np.float64 if dtype == np.float64 else np.float32
    whole = dtype in (np.int8, np.bool_)
    found = interpret(lambda x: (x.var(1), x.prod(), x.cumprod(), tw.cummax(x), tw.log_softmax(x)), x)
    assert [y.dtype for y in found] == [
        real,
        *[np.int64 if whole else real] * 2,
        dtype if whole else real,
        real,
    ]
    y = wide(x)
    references = y.var(1), y.prod(), y.cumprod(), np.maximum.accumulate(y.flat), y - logsumexp(y, 1, True)
    for actual, expected in zip(found, references, strict=True):
        assert_close(actual.astype(real), expected, real)


def test_a_large_mean_costs_a_variance_no_digits():
    x, n = 1000 + random(4, 500), 2**40 + random(500, dtype=np.int64)
    of_floats, of_integers = interpret(lambda x, n: (x.var(1), n.std()), x, n)
    assert_close(of_floats, wide(x).var(1))
    assert_close(of_integers, (n - 2**40).std())


def test_too_few_items():
    def formulas(x):
        return x.var(1, ddof=2), x.var(1, ddof=3), x[:, :0].std(1), x[:, :0].prod(1), x[:, :0].cumprod(1)

    x = f32(1, 2, 3, 3).reshape(2, 2)
    with warnings.catch_warnings(action="ignore"):
        references = formulas(x)
    for actual, expected in zip(interpret(formulas, x), references, strict=True):
        assert_equal(actual, expected)


def test_what_is_absent_may_be_nan():
    x, keep = f32(2, np.nan, 4), np.array([True, False, True])
    found = interpret(
        lambda x, keep: (x.var(where=keep), x.prod(where=keep), tw.log_softmax(x, where=keep)), x, keep
    )
    assert found[:2] == (1, 8)
    assert_close(found[2], f32(2, -np.inf, 4) - np.logaddexp(2, 4))


def test_log_softmax_neither_underflows_nor_loses_digits():
    x = f32(0, -1000, 1e8, 1e8, -np.inf, -np.inf).reshape(3, 2)
    assert_equal(
        interpret(lambda x: tw.log_softmax(x), x),
        f32(0, -1000, *[-np.log(2)] * 2, -np.inf, -np.inf).reshape(3, 2),
    )


def test_ddof_is_a_constant():
    with pytest.raises(tw.CompileError, match="ddof must be a constant number"):
        interpret(lambda x: x.var(ddof=x), random(3))
