from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, bfloat16, f32, float8, has_infinity, is_float, random, topk, type_name, wide
from tilewright import Tensor

ORDERED = [np.float32, np.float64, bfloat16, np.float16, float8, np.int8, np.int32, np.int64]


@pytest.mark.parametrize("dtype", ORDERED, ids=type_name)
def test_topk_is_exact(jit, dtype):
    def cases(select, x, keep):
        return (
            *select(x, 5),
            *select(x, 40, sorted=False),
            *select(x, 3, axis=0),
            *select(x, 200, where=keep),
            *select(x, 9, axis=0, sorted=False, where=keep),
        )

    x, keep = random(7, 301, dtype=dtype), random(7, 301, dtype=np.bool_)
    results = jit(cases)(tw.topk, x, keep)
    dtypes = [np.float32 if is_float(dtype) and not has_infinity(dtype) else dtype, np.int32] * 5
    for actual, expected, result_type in zip(results, cases(topk, x, keep), dtypes, strict=True):
        assert_equal(actual, expected, result_type)


def test_the_result_has_named_fields(jit):
    best = jit(lambda x: tw.topk(x, 2))(f32(1, 3, 2))
    assert_equal(best.values, [3, 2])
    assert_equal(best.indices, [1, 2])


def test_ties_go_to_the_lower_index(jit):
    x = np.zeros(5000, np.float32)
    x[4321] = 1
    assert_equal(jit(lambda x: tw.topk(x, 2048).indices)(x), [4321, *range(2047)])


def test_near_ties_are_kept_apart(jit):
    x = (1 + np.arange(6000) * 2.0**-23).astype(np.float32)
    assert_equal(jit(lambda x: tw.topk(x, 3).indices)(x), [5999, 5998, 5997])


def test_nan_comes_last_and_zeros_tie(jit):
    routed, ordered = jit(lambda a, b: (tw.topk(a, 2).indices, tw.topk(b, 7).indices))(
        f32(*[np.nan] * 4), f32(np.nan, -np.inf, -0.0, np.inf, 0, -np.nan)
    )
    assert_equal(routed, [0, 1])
    assert_equal(ordered, [3, 2, 4, 1, 0, 5, -1])


@pytest.mark.parametrize("order", ["random", "ascending", "descending", "few values"])
def test_any_length(jit, order):
    @jit(dynamic="n")
    def kernel(x: Annotated[Tensor, "n"]):
        return (*tw.topk(x, 100), *tw.topk(x, 100, sorted=False))

    for n in 0, 1, 99, 100, 101, 4097, 70001:
        x = random(n)
        x = {"random": x, "ascending": np.sort(x), "descending": -np.sort(x), "few values": x.round()}[order]
        for actual, expected in zip(kernel(x), (*topk(x, 100), *topk(x, 100, sorted=False)), strict=True):
            assert_equal(actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8, np.int64], ids=type_name)
def test_sort_is_numpys_stable_sort(jit, dtype):
    x = random(5, 203, dtype=dtype)
    if dtype == np.float32:
        x[1, [3, 100]], x[2, 7] = np.nan, -np.inf
    rows, columns, order = jit(lambda x: (tw.sort(x), tw.sort(x, axis=0), tw.argsort(x)))(x)
    assert_equal(rows, np.sort(wide(x)), dtype)
    assert_equal(columns, np.sort(wide(x), axis=0), dtype)
    assert_equal(order, np.argsort(wide(x), kind="stable"), np.int32)
