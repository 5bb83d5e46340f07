"""Long rows that the cores share, and plans for a machine with many."""

from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, random, wide
from tilewright import Tensor


def tasks_by_stage(kernel, *args):
    return [stage.tasks for stage in kernel.profile(*args).stages]


@pytest.mark.parametrize("function", ["cumsum", "cummax"])
def test_a_long_scan_is_cut_into_blocks(function):
    @tw.jit(dynamic="n")
    def running(x: Annotated[Tensor, "2 n"]):
        return getattr(tw, function)(x, axis=1)

    reference = np.cumsum if function == "cumsum" else np.maximum.accumulate
    for n in 0, 1, 4096, 4097, 200_003:
        x = random(2, n, seed=n)
        assert_close(running(x), reference(wide(x), axis=1))
    assert max(tasks_by_stage(running, x)) >= 16


@pytest.mark.parametrize("target", ["", "portable"])
def test_a_long_sum_neither_falls_nor_moves_at_a_zero(monkeypatch, target):
    monkeypatch.setenv("TILEWRIGHT_TARGET", target)
    x = np.exp(random(1_000_003, dtype=np.float64))
    x[:: 4096 // 8] = 0
    sums = tw.jit(lambda x: x.cumsum())(x)
    assert_close(sums, np.cumsum(x, dtype=np.longdouble).astype(np.float64), np.float64)
    assert (np.diff(sums) >= 0).all()
    assert (np.diff(sums)[x[1:] == 0] == 0).all()


def test_a_long_product_stays_zero():
    x = np.full(200_000, 10, np.float32)
    x[3] = 0
    assert_equal(tw.jit(lambda x: x.cumprod())(x)[3:], np.zeros(len(x) - 3, np.float32))


def rows(dtype):
    n = 70_001
    noise, ramp = random(n, dtype=np.float64), np.arange(n)
    yield noise * 1e6
    yield np.round(noise * 3)
    yield np.minimum(ramp, n - ramp)
    yield np.zeros(n)
    if np.dtype(dtype).kind == "f":
        yield np.choose(ramp % 5, [noise, np.nan, -0.0, 0.0, -np.inf])
        yield np.where(ramp == 7, -1e30, 1 + noise * 1e-13)  # which differ only in their last bits


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_a_long_sort_is_shared_and_stable(dtype, threads):
    threads(2)
    ascending, order = tw.jit(lambda x: tw.sort(x)), tw.jit(lambda x: tw.argsort(x, descending=True))
    for row in rows(dtype):
        x = row.astype(dtype)
        assert ascending(x).tobytes() == np.sort(x, kind="stable").tobytes()
        assert_equal(order(x), np.argsort(-x, kind="stable").astype(np.int32))
    assert max(tasks_by_stage(ascending, x)) >= 16


def test_many_splits_are_combined_in_sets(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CORES", "64")

    @tw.jit(dynamic="n")
    def summary(x: Annotated[Tensor, "n 64"], q: Tensor):
        return tw.softmax(x @ q) @ x, tw.topk(x[:, 0], 5)[1]

    q = random(64, seed=1)
    for n in 5, 3000, 13_000, 150_001:
        x = random(n, 64, seed=n)
        weights = np.exp(wide(x) @ wide(q))
        mean, best = summary(x, q)
        assert_close(mean, weights @ wide(x) / weights.sum())
        assert_equal(best, np.argsort(-x[:, 0], kind="stable")[:5].astype(np.int32))
    assert max(tasks_by_stage(summary, x, q)) >= 64


@pytest.mark.parametrize("setting", ["0", "many", "8.5", "99999999999"])
def test_a_bad_count_of_cores_is_named(monkeypatch, setting):
    monkeypatch.setenv("TILEWRIGHT_CORES", setting)
    with pytest.raises(ValueError, match=r"TILEWRIGHT_CORES is .* whole number from 1"):
        tw.jit(lambda x: x + 1)(random(3))
