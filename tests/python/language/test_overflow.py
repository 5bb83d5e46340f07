"""Run-time integers are exact, or else the call fails. Data of 64 bits wraps."""

import itertools
import operator

import numpy as np
import pytest

import tilewright as tw

LOWEST, HIGHEST = -(2**63), 2**63 - 1
EDGES = [LOWEST, LOWEST + 1, -(2**62) - 1, -(2**32), -3, -1, 0, 1, 2, 2**31, 2**62, HIGHEST - 1, HIGHEST]


def wrap(x):
    return (x - LOWEST) % 2**64 + LOWEST


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.floordiv])
def test_a_result_is_exact_or_an_error(jit, function):
    @jit
    def kernel(a: tw.Int, b: tw.Int):
        return function(a, b) // 2, function(a, b) > a

    for a, b in itertools.product(EDGES, repeat=2):
        exact = function(a, b) if b or function is not operator.floordiv else 0
        if function is operator.mul and LOWEST in (a, b, exact):
            continue  # a product is checked by its magnitudes
        if LOWEST <= exact <= HIGHEST:
            assert [int(x) for x in kernel(a, b)] == [exact // 2, exact > a]
        else:
            with pytest.raises(ValueError, match=rf"overflow: {a} .+ {b} does not fit.*test_overflow\.py"):
                kernel(a, b)


def test_an_overflow_that_would_cancel_is_an_error_too(jit):
    @jit
    def kernel(n: tw.Int):
        return n * 4 // 4

    assert kernel(2**60) == 2**60
    with pytest.raises(ValueError, match="overflow"):
        kernel(2**62)


def test_a_branch_can_guard_the_arithmetic(jit):
    @jit
    def kernel(n: tw.Int, limit: tw.Int):
        return n * n * n if n < limit else 0

    assert [kernel(10**6, 10**7), kernel(10**8, 10**7)] == [10**18, 0]
    with pytest.raises(ValueError, match="overflow"):
        kernel(10**8, HIGHEST)


def test_sizes_and_counters_are_checked(jit):
    @jit(dynamic="...")
    def kernel(out):
        for i in range(out.shape[0]):
            out[i] = i * 2**60 % 1000

    out = np.zeros(9, np.int64)
    kernel(out[:8])
    assert out[:8].tolist() == [i * 2**60 % 1000 for i in range(8)]
    with pytest.raises(ValueError, match="overflow"):
        kernel(out)


def test_a_loop_with_constant_bounds_has_pythons_integers(jit):
    @jit
    def kernel(out):
        for i in range(20):
            out[i] = i * 6364136223846793005 % 1000

    out = np.zeros(20, np.int64)
    kernel(out)
    assert out.tolist() == [i * 6364136223846793005 % 1000 for i in range(20)]


def test_data_and_carried_integers_wrap(jit):
    @jit
    def kernel(x, n: tw.Int):
        state, seen = 1, 0
        for _ in range(n):
            seen = seen + state * 6364136223846793005 % 1000 + (state * state > 0)
            state = state * 6364136223846793005 + 1442695040888963407
        return state, seen, x[0] * 4 // 4, x[0] * x[0] > 0

    state, seen, big = 1, 0, 2**62 + 2**31 + 12345
    for _ in range(30):
        seen += wrap(state * 6364136223846793005) % 1000 + (wrap(state * state) > 0)
        state = wrap(state * 6364136223846793005 + 1442695040888963407)
    expected = [state, seen, wrap(big * 4) // 4, wrap(big * big) > 0]
    assert [int(x) for x in kernel(np.int64([big]), 30)] == expected


def test_comparisons_never_overflow(jit):
    @jit
    def kernel(a: tw.Int, b: tw.Int, iterations: tw.Int):
        carried = a
        for _ in range(iterations):
            carried = carried + 1
        return a == b, a != b, carried + 1 > carried

    assert [bool(x) for x in kernel(HIGHEST - 1, LOWEST, 1)] == [False, True, False]
    assert [bool(x) for x in kernel(LOWEST, LOWEST, 1)] == [True, False, True]


def test_a_step_that_never_runs_does_not_overflow(jit):
    @jit
    def kernel(n: tw.Int, size: tw.Int):
        count = 0
        for i in range(size):
            if i * n >= size:
                break
            count += 1
        return count

    assert kernel(2**62, 5) == 1


def test_the_guards_leave_a_tuning_record_of_the_first_release_in_force():
    @tw.jit(dynamic="...")
    def shifted(x, out, start: tw.Int):
        for i in range(x.shape[0]):
            out[i] = x[start * i + 1] * (x.shape[0] * 1000 - start)

    program = shifted._prepare(np.ones(4, np.float32), np.ones(4, np.float32), 0).program
    assert program.fingerprint() == "8efe3a31b1816e10f2e595133866d702"
