"""Values are rounded where the program says so, once, and sums do not drift."""

from typing import Annotated

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import STORAGE, assert_close, assert_equal, bfloat16, f32, random, round_once, wide
from tilewright import Tensor


def test_a_float32_operand_keeps_its_precision_beside_bfloat16(jit):
    @jit(dynamic="...")
    def products(x, w):
        return x @ w.T, (w @ x.T).T, tw.einsum("ik,jk,k->ij", x, w, tw.ones(x.shape[1], tw.bfloat16))

    x, w = np.round(random(20, 40) * 8) + 1000, np.resize(np.array([1, -1], bfloat16), (21, 40))
    for rows in 1, 20:
        for actual in products(x[:rows], w):
            assert_equal(actual, wide(x[:rows]) @ wide(w).T)


def test_the_weights_of_an_online_softmax_are_rounded_only_when_asked(jit):
    z, v = random(9, 300), random(300, 24, dtype=bfloat16)
    weights = np.exp(wide(z)) / np.exp(wide(z)).sum(axis=1, keepdims=True)
    exact, rounded = jit(lambda z, v: (tw.softmax(z) @ v, tw.softmax(z).astype(v.dtype) @ v))(z, v)
    assert_close(exact, weights @ wide(v))
    assert_close(rounded, weights @ wide(v), tolerance=1e-2)


def test_a_deep_product_is_as_accurate_as_a_shallow_one():
    a, b = np.full((48, 8192), 0.1, np.float32), np.ones((8192, 64), np.float32)
    assert_close(tw.jit(lambda a, b: a @ b)(a, b), wide(a) @ wide(b), tolerance=1e-5)


@pytest.mark.parametrize("dtype", STORAGE)
def test_duplicates_accumulate_widely_in_a_narrow_tensor(jit, dtype):
    @jit(dynamic="...")
    def kernel(rows, grid, i, j, v):
        tw.add_at(rows, i, v)
        tw.add_at(grid, (slice(None), i[:, None], j), 0.25)

    i, j = np.repeat(np.int32([3, 0, 3]), [200, 24, 200]), np.int64([1, 1, 0])
    rows, grid, v = random(5, 19, dtype=dtype), np.zeros((2, 4, 3), dtype), np.ones((424, 19), dtype)
    for count in 0, 1, 424:
        expected_rows, expected_grid = wide(rows), wide(grid)
        np.add.at(expected_rows, i[:count], wide(v[:count]))
        np.add.at(expected_grid, (slice(None), i[:count, None], j), 0.25)
        kernel(rows, grid, i[:count], j, v[:count])
        assert_close(rows, round_once(expected_rows, dtype), dtype, tolerance=1e-6)
        assert_equal(grid, round_once(expected_grid, dtype))


@pytest.mark.parametrize("dynamic", ["", "..."])
def test_single_elements_accumulate_widely_whether_they_are_many_or_few(jit, dynamic):
    kernel = jit(lambda x, i, j: tw.add_at(x, (i, j), 1.0), dynamic=dynamic)
    i, j = np.tile(np.int32([2, 0, 2]), 300), np.tile(np.int32([1, 1, 1, 0]), 225)
    for rows in 3, 5000:
        x, expected = np.zeros((rows, 2), bfloat16), np.zeros((rows, 2))
        kernel(x, i, j)
        np.add.at(expected, (i, j), 1)
        assert_equal(x, round_once(expected, bfloat16))


def test_a_wide_accumulation_outgrows_neither_its_target_nor_its_selection():
    table, few, many = np.empty((1 << 14, 1 << 10), bfloat16), np.int32([1, 1]), np.zeros(5000, np.int32)
    kernel = tw.jit(lambda x, i, axes: tw.add_at(x, (i,) * axes, 1.0), dynamic="...")
    for arguments in (table, few, 1), (table, few, 2), (table[:9], many, 1):
        bound = kernel._prepare(*arguments)
        assert bound.estimate(bound.plan()).workspace < 300_000


@pytest.mark.parametrize("axis", [0, 1])
def test_a_running_sum_does_not_drift(jit, mode, axis):
    count = 200_000 if mode == "compiled" else 5_000
    x = np.moveaxis(np.full((count, 17), 0.1, np.float32), 0, axis).copy()
    sums = jit(lambda x: x.cumsum(axis), dynamic="...")(x)
    np.testing.assert_allclose(sums, wide(x).cumsum(axis), rtol=2**-23)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_running_sum_never_falls_and_stands_still_at_zeros(jit, dtype):
    x = (np.exp(4 * wide(random(40, 999))) * random(40, 999, dtype=np.bool_)).astype(dtype)
    steps = np.diff(jit(lambda x: x.cumsum(1))(x))
    assert (steps >= 0).all()
    assert (steps[x[:, 1:] == 0] == 0).all()


def test_a_running_sum_survives_cancellation(jit):
    assert_equal(jit(lambda x: x.cumsum())(f32(1e8, 1, -1e8, 1)), [1e8, 1e8, 1, 2])


@pytest.mark.parametrize("dtype", STORAGE)
def test_float64_is_rounded_once_on_its_way_to_a_storage_type(jit, dtype):
    @jit(dynamic="n")
    def kernel(x: Annotated[Tensor, "n"], out, number: tw.Float):
        out[0], out[1] = number, just_past_a_tie
        return x.astype(dtype)

    largest = np.array(ml_dtypes.finfo(dtype).max).view(f"u{np.dtype(dtype).itemsize}")
    codes = np.arange(min(int(largest) + 1, 0x7C00), dtype=largest.dtype)
    numbers = wide(codes.view(dtype))
    ties = (numbers[1:] + numbers[:-1]) / 2
    just_past_a_tie = float(ties[100] * (1 + 2**-40))
    x = np.concatenate([ties * (1 + 2**-40), -ties * (1 - 2**-40), ties, [1e-300, 1e300, -np.inf, np.nan]])
    out = np.zeros(2, dtype)
    actual = kernel(x, out, just_past_a_tie)
    assert_equal(actual[: 2 * len(ties)], np.concatenate([numbers[1:], -numbers[:-1]]))
    assert_equal(actual, round_once(x, dtype))
    assert_equal(out, numbers[[101, 101]])
