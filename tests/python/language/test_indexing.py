import mmap
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, f32, fenced, random, wide
from tilewright import Tensor


def i32(*values):
    return np.array(values, np.int32)


def positions(size, *shape, low=0):
    return np.random.default_rng([size, *shape]).integers(low, size, shape).astype(np.int32)


def test_run_time_slices_clamp_as_numpys_do(jit):
    @jit
    def kernel(x, bounds):
        a, b = bounds[0], bounds[1]
        out = tw.zeros((2, 10))
        part, back = x[a:b], x[b:a:-2]
        out[0, : part.shape[0]] = part
        out[1, : back.shape[0]] = back
        return out, part.shape[0]

    x = np.arange(1, 11, dtype=np.float32)
    for a, b in (2, 7), (7, 2), (0, 99), (-3, 10), (-99, -1), (10, 10), (-(2**31), 2**31 - 1):
        out, size = kernel(fenced(x, "end"), i32(a, b))
        assert_equal(out, [np.pad(part, (0, 10 - len(part))) for part in (x[a:b], x[b:a:-2])])
        assert size == len(x[a:b])


def test_a_run_time_size(jit):
    @jit
    def kernel(x, n):
        return (tw.ones((n[0], 1)) * x + tw.arange(n[0])[:, None]).sum(0)

    assert_equal(kernel(f32(1, 2), i32(4)), [10, 14])
    assert_equal(kernel(f32(1, 2), i32(0)), [0, 0])
    with pytest.raises(ValueError, match="negative"):
        kernel(f32(1, 2), i32(-1))


GATHERS = {
    "rows": lambda x, i, j: x[i],
    "lanes": lambda x, i, j: x[..., j],
    "pairs": lambda x, i, j: x[i, :, j],
    "adjacent": lambda x, i, j: x[:, i[:, None] % 4, j],
    "nested": lambda x, i, j: x[i[j % 7] // 2, 1],
    "scalar": lambda x, i, j: x[i[2], :, j[0]],
}


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8], ids=["float32", "bfloat16", "int8"])
def test_gathers_are_numpys(jit, dtype):
    x, i, j = random(9, 4, 37, dtype=dtype), positions(9, 21), positions(37, 21).astype(np.int64)
    results = jit(lambda x, i, j: tuple(gather(x, i, j) for gather in GATHERS.values()))(x, i, j)
    for result, gather in zip(results, GATHERS.values(), strict=True):
        assert_equal(result, gather(x, i, j), dtype)


def test_a_gather_is_a_copy(jit):
    @jit
    def kernel(x, i):
        before = x[i]
        x[...] = 0
        return before

    assert_equal(kernel(f32(1, 2, 3), i32(2, 0)), [3, 1])


def test_take_with_a_fill_does_not_read_padding(jit):
    kernel = jit(lambda x, i: (tw.take(x, i, fill=0).sum(0), tw.take(x.T, i, axis=1, fill=-7.5)))
    total, columns = kernel(fenced(f32(np.nan, 4, 8, np.nan)[:, None], "start"), i32(1, -1, 2))
    assert_equal(total, [12])
    assert_equal(columns, [[4, -7.5, 8]])
    assert_equal(kernel(np.zeros((0, 1), np.float32), i32(-1, -1, -1))[0], [0])


def test_take_along_axis_follows_topk(jit):
    kernel = jit(lambda x, y: tw.take_along_axis(y, tw.topk(x, 3).indices, axis=-1))
    x, y = random(5, 40), random(5, 40, seed=1)
    assert_equal(kernel(x, y), np.take_along_axis(y, np.argsort(-x)[:, :3], -1))


def test_a_gather_with_offsets_beyond_32_bits(jit):
    memory = np.frombuffer(mmap.mmap(-1, 2**31 + 4096, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), np.int8)
    rows = np.lib.stride_tricks.as_strided(memory, (3, 20), (2**30, 1))
    rows[...] = random(3, 20, dtype=np.int8)
    by_row, by_lane = jit(lambda x, i: (x[i], x.T[:, i]))(rows, i32(2, 0))
    assert_equal(by_row, rows[[2, 0]])
    assert_equal(by_lane, rows[[2, 0]].T)


def scatter(x, i, v):
    x[i] = v


def test_dead_lanes_do_not_scatter(jit):
    x = fenced(np.zeros(4, np.float32), "end")
    jit(scatter)(x, i32(0, 2, 3), f32(5, 6, 7))
    assert_equal(x, [5, 0, 6, 7])


def test_the_last_duplicate_wins_and_add_at_takes_them_in_order(jit, threads):
    @jit
    def kernel(i, v):
        last, total, skipping = (tw.zeros((7, 3)) for _ in range(3))
        last[i] = v
        tw.add_at(total, i, v)
        tw.put(skipping.T, i - 1, v.T, axis=1)
        return last, total, skipping

    threads(4)
    i, v = positions(7, 5000), random(5000, 3)
    last, total = np.zeros((2, 7, 3), np.float32)
    last[i] = v
    np.add.at(total, i, v)
    for result, expected in zip(kernel(i, v), (last, total, np.vstack([last[1:], [0, 0, 0]])), strict=True):
        assert_equal(result, expected)


def test_a_scatter_reads_before_it_writes(jit):
    @jit
    def kernel(x, i):
        x[i] = x
        i[i] += 10

    x, i = np.arange(40, dtype=np.float32), np.roll(np.arange(40, dtype=np.int32), 1)
    expected = i + 10
    kernel(x, i)
    assert_equal(x, np.roll(np.arange(40), -1))
    assert_equal(i, expected)


USES = {
    "gather": lambda x, i: x[i],
    "scalar": lambda x, i: x[i[1]],
    "matmul": lambda x, i: x[i] @ x.T,
    "scatter": lambda x, i: scatter(x, i, 1.0),
    "add_at": lambda x, i: tw.add_at(x, i, 1.0),
    "along": lambda x, i: tw.take_along_axis(x, i[:, None], axis=0),
    "bincount": lambda x, i: tw.bincount(i, minlength=4),
    "take": lambda x, i: tw.take(x, i, fill=0),
    "put": lambda x, i: tw.put(x, i, 1.0),
}


@pytest.mark.parametrize("use", USES)
def test_an_index_out_of_range_is_named_and_touches_nothing(jit, use):
    kernel = jit(USES[use])
    for bad in 2147483647, 4, -2, -(2**31), *([] if use in ("take", "put") else [-1]):
        for side in "start", "end":
            with pytest.raises(IndexError, match=rf"{bad}\b.*test_indexing\.py"):
                kernel(fenced(random(4, 16), side), i32(0, bad, 1))
    kernel(random(4, 16), i32(0, 3, 1))


def test_an_int64_index_is_not_truncated(jit):
    with pytest.raises(IndexError, match=str(2**32)):
        jit(USES["gather"])(f32(1, 2), np.array([2**32]))


def test_bincount(jit):
    @jit(dynamic="m")
    def kernel(i: Annotated[Tensor, "m"], w: Annotated[Tensor, "m"], n: tw.Int):
        return tw.bincount(i, minlength=n), tw.bincount(i, w, minlength=9)

    for size in 0, 1000:
        i, w = positions(7, size), random(size)
        counts, sums = kernel(i, w, 8)
        assert_equal(counts, np.bincount(i, minlength=8), np.int32)
        assert_close(sums, np.bincount(i, wide(w), minlength=9))


def test_searchsorted(jit):
    @jit(dynamic="m")
    def kernel(a: Annotated[Tensor, "m"], v):
        return tw.searchsorted(a, v), tw.searchsorted(a, v, side="right")

    v = positions(12, 3, 19, low=-2)
    for size in 0, 1, 300:
        a = np.sort(positions(10, size))
        for result, side in zip(kernel(a, v), ("left", "right"), strict=True):
            assert_equal(result, np.searchsorted(a, v, side), np.int32)


def test_a_bad_index_is_an_error_even_if_its_row_goes_unused(jit):
    with pytest.raises(IndexError, match="index 99 in"):
        jit(lambda x, i: (x[i] * 2)[:1])(random(4, 5), np.array([0, 1, 2, 99]))


def test_a_gather_from_a_constant_leaves_its_indices_unread(jit):
    kernel = jit(lambda at: tw.full((17,), 2.0)[at.astype(tw.int64) * 37 % 17].sum())
    assert_equal(kernel(np.arange(3, dtype=np.int32)), 6)
