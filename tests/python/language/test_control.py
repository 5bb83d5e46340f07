"""Each function runs as a kernel, and as plain Python on NumPy arrays, which is what it should mean."""

import functools
import math
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, f32, random, wide
from tilewright import Tensor

Vector = Annotated[Tensor, "m"]
Matrix = Annotated[Tensor, "m 5"]
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def fibonacci_with_a_gap(x: Matrix, n: tw.Int):
    a, b = 0, 1
    for i in range(n):
        if i != 2:
            a, b = b, a + b
    return a, b


@program
def carried_tensors_and_scalars(x: Matrix, n: tw.Int):
    state, total, best = (x[0], x[1]), 0, -math.inf
    for i in range(n):
        state = state[1], state[0] * 0.5 + x[i]
        total += x[i, 0]
        best = max(best, x[i, 1])
    return *state, total, best


@program
def a_carried_view_follows_its_tensor(x: Matrix, n: tw.Int):
    y = x.copy()
    row = y[0]
    for i in range(1, n):
        row += y[i]
        y[i] -= y[i - 1]
    return y, row


@program
def steps_of_every_kind(x: Matrix, n: tw.Int):
    y = x[0] * 0
    for i in range(n, 0, -2):
        y = y * 0.5 + x[i]
    for i in reversed(range(1, n, 3)):
        y = y * 0.5 + x[i]
    for i in range(0, 9, n + 1):
        y = y * 0.5 + x[i]
    for row in x:
        y = y * 0.5 + row
    return y


@program
def elif_chain(x: Matrix, n: tw.Int):
    if n < 2:
        y, k = x + 1, 1
    elif x[n, 0] > 0:
        y, k = x * 2, n
    else:
        y, k = -x, 3
    return y * k, x[k] if n % 2 else x[0] - 1


@program
def short_circuits(x: Matrix, n: tw.Int):
    far = n * 3
    a = far < x.shape[0] and x[far, 0] > 0
    b = far >= x.shape[0] or not x[far, 1] > 0
    c = 1 <= far < x.shape[0] > x[far, 2]
    return a, b, c, n or 7, n and 7, min(n, 3), max(n, 3, 4), abs(3 - n), min([x[0, 0], x[n, 1], 0.5])


@program
def collatz(x: Matrix, n: tw.Int):
    steps = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


@program
def while_with_jumps(x: Matrix, n: tw.Int):
    y, i = x[0], 0
    while True:
        i += 1
        last = x[i]
        if i > n:
            break
        if last[0] < 0:
            continue
        y = y + last
    while (i := i - 2) > 0:
        if i == 3:
            break
    else:
        y = -y
    return y, last, i


@program
def jumps_in_nested_loops(x: Matrix, n: tw.Int):
    total, j = 0.0, -1
    for i in range(n):
        if x[i, 0] < -1:
            continue
        for j in range(5):
            if x[i, j] < -0.5:
                break
            total += x[i, j]
        else:
            total = total * 2
            if i > 4:
                break
    return total, j


@program
def early_returns(x: Matrix, n: tw.Int):
    if n == 0:
        return x[0], -1
    y = x[1] + 1
    for i in range(n):
        if i % 2:
            if x[i, 0] > 0.3 and n > 6:
                return y * 2, i
            y = y + 1
    if n < 3:
        y = y - 1
    else:
        return -y, n
    return y, 0


@program
def return_from_an_endless_loop(x: Matrix, n: tw.Int):
    i = 0
    while True:
        if i >= n:
            return x[i]
        i += 2


@program
def temporaries_change_shape(x: Matrix, n: tw.Int):
    t, y = x, x[0]
    for i in range(n):
        t = x[: i + 1]
        if i % 2:
            if i == 3:
                continue
            t = t.sum(0)
        else:
            t = t.max(0)
        y = y + t
    return y


@program
def temporaries_behind_constant_conditions_and_closures(x: Matrix, n: tw.Int):
    def doubled():
        return row * 2

    row, scale, y = x, None, x[0]
    for i in range(n):
        row = x[i]
        if x.ndim == 2:
            scale = x[i, 0]
        y = y + (doubled() * scale if x.ndim == 2 else 0)
    return y


@program
def the_counter_of_a_long_constant_loop_acts_as_a_constant(x: Matrix, n: tw.Int):
    y, j = x[0], -5
    for i in range(12):
        y = y * 0.5 + x[-(i & 1)] + x[-1 if not 2 < i < 7 else i] + x[j] * (type(i) is int)
        j += 1
    return y


def first_positive(row):
    for j in range(row.shape[0]):
        if row[j] > 0:
            return j
    return -1


class Base:
    def limit(self, v):
        return v if v < 1 else 1.0


class Clamp(Base):
    def __init__(self):
        self.__low = -0.5

    def __call__(self, v, scale=2):
        if v < self.__low:
            return self.__low
        return super().limit(v) * scale


@program
def helpers_of_every_kind(x: Matrix, n: tw.Int):
    count = 0

    def note(v):
        return 1 if v > threshold else 0

    def bump():
        nonlocal count
        count += 1

    total, threshold, clamp = 0.0, 0.25, functools.partial(Clamp(), scale=3)
    for i in range(n):
        count += sum(map(note, [x[i, 0], x[i, 1]])) + first_positive(x[i])
        if (lambda v: v > 0 and v < 1)(x[i, 2]):
            bump()
        total += clamp(x[i, 3])
    return count, total


@program
def long_constant_loops(x: Matrix, n: tw.Int):
    y, parts, width = None, [], 0
    for i in range(11):  # only the first iteration is special
        y = x[i] if y is None else y * 0.5 + x[i - 3]
    for i in range(10):  # needs a constant
        parts.append(x[i] * [1, 2][i % 2] * 2**-i)
    for i in range(100):  # makes a constant
        width += i % 50 == 0
    for i in reversed(range(12)):
        last = x[i] * math.sqrt(width)
        if i <= n:
            break
    return y, sum(parts), x[:, :width], last, i


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_control_flow_means_what_it_does_in_python(jit, function):
    kernel = jit(function, dynamic="m")
    for n in range(10):
        x = random(12 + n % 2, 5, seed=n)
        results, expected = kernel(x, n), function(wide(x), n)
        if not isinstance(expected, tuple):
            results, expected = (results,), (expected,)
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, value, atol=1e-5, err_msg=f"n = {n}")
            assert result.shape == np.shape(value)


def test_a_carried_value_survives_a_branch():
    assert fibonacci_with_a_gap(None, 6) == (5, 8)
    kernel = tw.jit(fibonacci_with_a_gap)
    assert (kernel(random(1, 5), 6), kernel(random(1, 5), 0)) == ((5, 8), (0, 1))


def test_only_the_taken_side_of_a_constant_condition_is_traced(jit):
    @jit
    def kernel(x, n: tw.Int, bias=None, k=2):
        for _ in range(n):
            if bias is not None:
                x, k = x + bias[0], k + 1
        return tw.topk(x, k).values if bias is None or bias.ndim else x

    assert_equal(kernel(f32(1, 3, 2), 4), [3, 2])


def test_the_code_does_not_grow_with_the_trip_count():
    def function(x, iterations):
        y, count = tw.zeros(3), 0
        for i in range(iterations):
            y, count = y + x[i % 4], count + 1
        return y / count

    kernel, x = tw.jit(function), f32(1, 2, 3, 6)
    assert len(kernel.source(x, 10_000)) < 1.1 * len(kernel.source(x, 20))
    assert_equal(kernel(x, 10_000), [3, 3, 3])


def test_a_parallel_loop_over_ragged_rows(jit):
    @jit(dynamic="m b")
    def kernel(x: Matrix, starts: Annotated[Tensor, "b"]):
        out = tw.empty_like(x)
        for b in tw.parallel(starts.shape[0] - 1):
            start, stop = starts[b], starts[b + 1]
            if start == stop:
                continue
            rows = x[start:stop]
            out[start:stop] = rows - rows.mean(0) + tw.arange(stop - start)[:, None]
        return out

    x, starts = random(700, 5), np.array([0, 3, 3, 4, 600, 700], np.int32)
    parts = [p - p.mean(0) + np.arange(len(p))[:, None] for p in np.split(wide(x), starts[1:-1]) if len(p)]
    assert_close(kernel(x, starts), np.concatenate(parts))
    assert kernel(x[:0], starts[:1]).shape == (0, 5)


def test_a_kernel_with_a_loop_is_inlined_into_a_loop(jit):
    @tw.jit
    def power(x, n: tw.Int):
        y = tw.ones_like(x)
        for _ in range(n):
            y *= x
        return y

    @jit
    def kernel(x, exponents, out):
        for i in tw.parallel(3):
            out[i] = power(x, exponents[i])

    out = np.zeros((3, 2), np.float32)
    kernel(f32(2, 3), np.array([0, 3, 1]), out)
    assert_equal(out, [[1, 1], [8, 27], [2, 3]])


def test_a_failed_assertion_raises_value_error_with_its_numbers(jit):
    @jit(dynamic="m")
    def kernel(x: Vector, lengths):
        assert x.shape[0] != 1
        for b in tw.parallel(2):
            assert 0 <= lengths[b] <= x.shape[0], f"length {lengths[b]} of row {b} is not within {x.shape[0]}"
        if lengths[0] == 2:
            assert x.ndim == 2, "not two"
        return x[: lengths[1]].sum()

    assert_equal(kernel(f32(1, 2, 4), np.array([0, 2])), 3)
    with pytest.raises(ValueError, match=r"length 4 of row 1 is not within 3.*test_control\.py"):
        kernel(f32(1, 2, 4), np.array([0, 4]))
    with pytest.raises(ValueError, match=r"assert x\.shape\[0\] != 1"):
        kernel(f32(1), np.array([0, 0]))
    with pytest.raises(ValueError, match="not two"):
        kernel(f32(1, 2), np.array([2, 0]))


def test_an_assertion_on_constants_is_pythons():
    def function(x):
        assert x.ndim == 2, f"rank {x.ndim}"

    with pytest.raises(AssertionError, match="rank 1"):
        tw.jit(function).interpret(f32(1))


def test_python_division_in_a_loop(jit):
    @jit
    def kernel(a, b, n: tw.Int):
        out = tw.zeros((2, 5), tw.int64)
        for i in range(n):
            out[0, i], out[1, i] = a[i] // b[i], (i - 2) % b[i]
        return out

    out = kernel(np.array([-9, 9, -9, -8, 1]), np.array([4, -4, -4, 4, 0]), 5)
    assert_equal(out, [[-3, -3, 2, -2, 0], [2, -1, 0, 1, 0]])
