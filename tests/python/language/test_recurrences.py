"""Loops whose state is larger than L1, which the compiler cuts into blocks along independent axes."""

from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal
from tilewright import Tensor

HEADS, ROWS, COLUMNS = 3, 160, 192


def draw(*shape):
    return np.random.default_rng(len(shape)).uniform(-1, 1, shape).astype(np.float32)


def delta_rule(xp, s, x):
    error = 1 - xp.einsum("hk,hkv->hv", x, s)
    return 0.9 * s + 0.005 * x[:, :, None] * error[:, None, :]


def mixes_columns(xp, s, x):
    return s - s.mean(axis=2, keepdims=True) + x[:, :, None]


def mixes_heads(xp, s, x):
    return 0.5 * (s + s[::-1]) * x[:, :, None] + 1


def mixes_everything(xp, s, x):
    return s / xp.abs(s).max() + x[:, :, None]


def transposes(xp, s, x):
    square = s[:, :, :ROWS]
    return xp.concatenate([0.5 * xp.swapaxes(square, 1, 2) + x[:, :, None], s[:, :, ROWS:]], axis=2)


def shifts(xp, s, x):
    return xp.concatenate([s[:, :, 1:], x[:, :, None]], axis=2)


def knows_its_position(xp, s, x):
    return 0.5 * s + x[:, :, None] * xp.arange(COLUMNS) * (xp.arange(HEADS)[:, None, None] - 1)


def scans_rows(xp, s, x):
    return 0.01 * xp.cumsum(s, axis=1) + x[:, :, None]


def gathers(xp, s, x):
    order = xp.broadcast_to(xp.argsort(x, axis=1)[:, :, None], s.shape)
    return xp.take_along_axis(s, order, axis=1) + 1


STEPS = [
    delta_rule,
    mixes_columns,
    mixes_heads,
    mixes_everything,
    transposes,
    shifts,
    knows_its_position,
    scans_rows,
    gathers,
]


def expected(step, state, xs):
    state, outputs = state.astype(np.float64), np.zeros((len(xs), *state.shape[::2]))
    for t, x in enumerate(xs.astype(np.float64)):
        state = step(np, state, x)
        outputs[t] = np.einsum("hk,hkv->hv", x, state)
    return outputs, state


def rebinding(step, state, xs: Annotated[Tensor, "t h k"]):
    outputs = tw.empty((xs.shape[0], *state.shape[::2]))
    s = state.copy()
    for t in range(xs.shape[0]):
        s = step(tw, s, xs[t])
        outputs[t] = tw.einsum("hk,hkv->hv", xs[t], s)
    return outputs, s


@tw.jit(dynamic="t h")
def in_place(step, state: Annotated[Tensor, "h k v"], xs: Annotated[Tensor, "t h k"]):
    outputs = tw.empty((xs.shape[0], *state.shape[::2]))
    for t in range(xs.shape[0]):
        state[...] = step(tw, state, xs[t])
        outputs[t] = tw.einsum("hk,hkv->hv", xs[t], state)
    return outputs


@pytest.mark.parametrize("step", STEPS)
def test_a_rebound_state(step):
    kernel = tw.jit(rebinding, dynamic="t")
    for iterations in (0, 1, 5):
        state, xs = draw(HEADS, ROWS, COLUMNS), draw(iterations, HEADS, ROWS)
        for actual, wanted in zip(kernel(step, state, xs), expected(step, state, xs), strict=True):
            assert_close(actual, wanted, tolerance=1e-5)


@pytest.mark.parametrize("step", [delta_rule, mixes_columns, mixes_heads])
def test_a_state_in_an_argument_with_a_run_time_number_of_heads(step):
    for iterations, heads in ((0, 2), (4, 1), (3, 5), (2, 0)):
        memory, xs = draw(heads, ROWS, COLUMNS + 7), draw(iterations, heads, ROWS)
        state, margin = memory[:, :, :COLUMNS], memory[:, :, COLUMNS:].copy()
        outputs, final = expected(step, state, xs)
        assert_close(in_place(step, state, xs), outputs, tolerance=1e-5)
        assert_close(state, final, tolerance=1e-5)
        assert_equal(memory[:, :, COLUMNS:], margin)


def test_branches_breaks_and_assertions_in_an_iteration():
    @tw.jit(dynamic="t")
    def kernel(state, xs: Annotated[Tensor, "t h k"], orders: Annotated[Tensor, "t"]):
        for t in range(xs.shape[0]):
            assert orders[t] < 3, f"order {orders[t]} is unknown"
            if orders[t] == 2:
                break
            if orders[t] == 1:
                state[...] = delta_rule(tw, state, xs[t])

    state, xs = draw(HEADS, ROWS, COLUMNS), draw(6, HEADS, ROWS)
    _, final = expected(delta_rule, state, xs[[0, 2, 3]])
    kernel(state, xs, np.array([1, 0, 1, 1, 2, 1]))
    assert_close(state, final, tolerance=1e-5)
    with pytest.raises(ValueError, match="order 7 is unknown"):
        kernel(state, xs, np.array([1, 7, 1, 1, 2, 1]))


def test_the_old_state_is_still_seen_after_the_new_one_is_made():
    @tw.jit(dynamic="t")
    def kernel(state, xs: Annotated[Tensor, "t h k"]):
        changes = tw.empty((xs.shape[0], HEADS))
        for t in range(xs.shape[0]):
            new = delta_rule(tw, state, xs[t])
            changes[t] = tw.abs(new - state).sum(axis=(1, 2))
            state = new
        return changes

    state, xs = draw(HEADS, ROWS, COLUMNS), draw(3, HEADS, ROWS)
    states = [expected(delta_rule, state, xs[:t])[1] for t in range(4)]
    assert_close(kernel(state, xs), np.abs(np.diff(states, axis=0)).sum(axis=(2, 3)), tolerance=1e-5)


def test_the_bits_do_not_depend_on_the_threads(threads):
    state, xs = draw(HEADS, ROWS, COLUMNS), draw(40, HEADS, ROWS)
    kernel, results = tw.jit(rebinding, dynamic="t"), []
    for count in (1, 7):
        threads(count)
        results.append(kernel(delta_rule, state, xs))
    for one, many in zip(*results, strict=True):
        assert_equal(many, one)


def test_a_strip_of_the_state_runs_the_whole_loop_in_one_task():
    source = tw.jit(rebinding, dynamic="t").source(
        delta_rule, draw(HEADS, ROWS, COLUMNS), draw(2, HEADS, ROWS)
    )
    before, loop = source.split("_strip = tl::place")
    assert "tl::run(" not in loop.partition("return true;")[0]
    assert loop.partition("return true;")[0].count("tl::reduce_columns") == 2
    assert "tl::reduce_columns" not in before
