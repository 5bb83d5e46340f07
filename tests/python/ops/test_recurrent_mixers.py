"""The recurrences that share KDA's skeleton. test_kda.py has that skeleton's edge cases."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw
from ops import recurrent
from ops.batches import i32
from ops.recurrent import offsets
from support import assert_close, bfloat16, fenced, random
from tilewright import ops


class Case(NamedTuple):
    arguments: list
    fixed: tuple  # which of them have no row for each token
    state: tuple

    def part(self, tokens):
        return [x if i in self.fixed else x[tokens] for i, x in enumerate(self.arguments)]


def normals(dtype, *shapes):
    return [fenced(random(*shape, seed=seed).astype(dtype), "end") for seed, shape in enumerate(shapes)]


def gated_delta(t, dtype=np.float32):
    q, k, v, g, beta = normals(dtype, (t, 2, 20), (t, 2, 20), (t, 6, 13), (t, 6), (t, 6))
    g, beta = -np.exp(2 * g.astype(np.float32) - 3), recurrent.sigmoid(beta).astype(dtype)
    return Case([q, k, v, g, beta], (), (6, 20, 13))


def mamba2(t, dtype=np.float32):
    x, dt, a, b, c, d = normals(dtype, (t, 6, 13), (t, 6), (6,), (t, 2, 11), (t, 2, 11), (6,))
    return Case([x, np.exp(dt.astype(np.float32) - 2), -np.exp(a), b, c, d], (2, 5), (6, 11, 13))


def selective_scan(t, dtype=np.float32):
    x, dt, a, b, c, d = normals(dtype, (t, 37), (t, 37), (37, 5), (t, 5), (t, 5), (37,))
    return Case([x, np.exp(dt.astype(np.float32) - 2), -np.exp(a), b, c, d], (2, 5), (5, 37))


each_mixer = pytest.mark.parametrize("make", [gated_delta, mamba2, selective_scan])


@each_mixer
def test_a_ragged_batch_carries_on_from_its_states(run, make):
    starts = offsets(0, 70, 1, 0, 3, 101)
    case, name = make(starts[-1]), make.__name__
    initial = random(len(starts) - 1, *case.state)
    out, state = run(getattr(ops, name), *case.arguments, initial_state=initial, cu_seqlens=starts)
    for n, bounds in enumerate(pairwise(starts)):
        expected = getattr(recurrent, name)(*case.part(slice(*bounds)), initial[n])
        assert_close(out[slice(*bounds)], expected[0])
        assert_close(state[n], expected[1])


@each_mixer
def test_bfloat16_keeps_a_float32_state(make):
    case, name = make(100, bfloat16), make.__name__
    (out, state), expected = (getattr(module, name)(*case.arguments) for module in (ops, recurrent))
    assert_close(out, expected[0], bfloat16)
    assert_close(state[0], expected[1])


@each_mixer
def test_a_step_keeps_the_state_after_each_draft(run, make):
    case, name = make(6), make.__name__
    pool, slots = random(9, *case.state), i32(4, 0, 7, -1, -1, -1, 2, 8, 5).reshape(3, 3)
    batch = {"cu_seqlens": offsets(3, 1, 2), "accepted": i32(2, 1, 3)}

    def advance(tokens, state):
        return getattr(recurrent, name)(*case.part(tokens), state)

    shape = case.arguments[2 if make is gated_delta else 0].shape
    expected, after = recurrent.step(advance, shape, pool, slots, **batch)
    assert_close(run(getattr(ops, f"{name}_step"), *case.arguments, pool, slots, **batch), expected)
    assert_close(pool, after)


def test_heads_that_do_not_divide_into_groups_are_refused():
    x, dt, a, b, _, d = mamba2(3).arguments
    with pytest.raises(ValueError, match="heads"):
        ops.mamba2(x[:, :5], dt[:, :5], a[:5], b, b, d[:5])


def test_a_users_own_recurrence(run):
    @tw.jit
    def retention(q, k, v, cu_seqlens):
        def advance(state, v, q, k):
            state[...] = 0.9 * state + k[:, None] * v
            return q @ state

        rule = ops.Recurrence((v, q, k), (k.shape[1], v.shape[1]), lambda *rows: rows, advance)
        return rule.over_sequences(None, cu_seqlens)[0]

    q, k, v = normals(np.float32, (9, 5), (9, 5), (9, 7))
    t, owner = np.arange(9), np.repeat([0, 1], [4, 5])
    decay = np.tril(0.9 ** (t[:, None] - t)) * (owner[:, None] == owner)
    assert_close(run(retention, q, k, v, offsets(4, 5)), (q.astype(float) @ k.T * decay) @ v)


def test_a_users_own_recurrence_checks_its_shapes():
    @tw.jit
    def total(x, y, state):
        return ops.Recurrence((x, y), (5, 7), lambda *rows: rows, lambda state, x, y: x).over_sequences(state)

    x, y, state = normals(np.float32, (9, 7), (10, 7), (1, 1, 7))
    with pytest.raises(AssertionError, match="input 1 has 10 rows, but the first has 9"):
        total.interpret(x, y, None)
    with pytest.raises(ValueError, match="initial_state must be"):
        total.interpret(x, x, state)


def test_a_convolution_with_a_bias(run):
    x, weight, bias = normals(np.float32, (9, 21), (21, 4), (21,))
    expected, _ = recurrent.conv(x, weight, activation=lambda y: recurrent.silu(y + bias))
    assert_close(run(ops.causal_conv, x, weight, bias=bias)[0], expected)
    pool, batch = np.zeros((2, 3, 21), np.float32), {"cu_seqlens": offsets(9), "bias": bias}
    assert_close(run(ops.causal_conv_step, x, weight, pool, i32(1), **batch), expected)
