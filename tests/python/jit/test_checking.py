"""TILEWRIGHT_CHECK=1."""

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, f32


@pytest.fixture(autouse=True)
def checking(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECK", "1")


def line(function, offset):
    return rf"test_checking\.py:{function.__code__.co_firstlineno + offset}\b"


def test_overlapping_writes_in_a_parallel_loop(jit):
    def function(out, width: tw.Int):
        for i in tw.parallel(3):
            out[2 * i : 2 * i + width] = i

    kernel, out = jit(function), np.zeros(7, np.float32)
    kernel(out, 2)
    assert_equal(out, [0, 0, 1, 1, 2, 2, 0])
    with pytest.raises(ValueError, match=f"parallel.*{line(function, 2)}"):
        kernel(out, 3)


def test_a_read_of_unwritten_scratch(jit):
    def function(x, n: tw.Int):
        scratch = tw.empty(3)
        scratch[:n] = x[:n]
        return scratch.sum()

    kernel = jit(function)
    assert_equal(kernel(f32(1, 2, 4), 3), 7)
    with pytest.raises(ValueError, match=f"scratch.*{line(function, 3)}"):
        kernel(f32(1, 2, 4), 2)


def test_what_loops_carry_and_iterations_keep_to_themselves_is_no_fault(jit):
    def helper(row):
        for j in range(row.shape[0]):
            if row[j] > 1:
                return row * 2
        return row

    @jit
    def kernel(x, n: tw.Int):
        out = tw.empty_like(x)
        for i in tw.parallel(2):
            row = tw.empty(2)
            row[...] = x[i]
            for _ in range(n):
                row = helper(row + 1)
            out[i] = row
        return out

    assert_equal(kernel(f32(-1, -2, 1, 0).reshape(2, 2), 2), [[1, 0], [10, 6]])


def test_a_result_must_be_written_whole(jit):
    def function(x, count: tw.Int):
        out = tw.empty_like(x)
        out[:count] = x[:count]
        return x + 1, out

    kernel = jit(function)
    assert_equal(kernel(f32(1, 2, 3), 3)[1], [1, 2, 3])
    with pytest.raises(ValueError, match=rf"out\[2\] is returned but never written.*{line(function, 1)}"):
        kernel(f32(1, 2, 3), 2)
