"""A large tensor that can be computed where it is read is not stored."""

import re
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, logsumexp, random, softmax, wide
from tilewright import Tensor

Rows, Labels = Annotated[Tensor, "t d"], Annotated[Tensor, "t"]
Heads = Annotated[Tensor, "h t d"]


def workspace(kernel, *arguments):
    number, unit = re.search(r"workspace +([\d.]+) (\w+)", kernel.explain(*arguments)).groups()
    return float(number) * 1000 ** ["B", "kB", "MB", "GB"].index(unit)


LOSSES = {
    "take_along_axis": lambda z, y: tw.logsumexp(z, axis=-1) - tw.take_along_axis(z, y[:, None])[:, 0],
    "log_softmax": lambda z, y: -tw.log_softmax(z)[tw.arange(y.shape[0]), y],
}


@pytest.mark.parametrize("loss", LOSSES)
def test_cross_entropy_stores_no_logits(loss):
    @tw.jit(dynamic="t")
    def kernel(x: Rows, w, bias, y: Labels):
        return LOSSES[loss](9 * tw.tanh((x @ w.T + bias) / 9), y)

    x, w, bias, y = random(300, 24), random(5000, 24, seed=1), random(5000), np.arange(300) * 16
    z = 9 * np.tanh((wide(x) @ wide(w).T + bias) / 9)
    assert_close(kernel(x, w, bias, y), logsumexp(z, axis=-1) - z[np.arange(300), y])
    assert workspace(kernel, x, w, bias, y) < z.size / 10
    with pytest.raises(IndexError, match="index 5000"):
        kernel(x, w, bias, np.where(y == 160, 5000, y))


def test_a_gathered_sum_that_is_compared_with_its_row_keeps_its_bits():
    @tw.jit
    def kernel(x, w, y):
        z = x @ w.T
        peak = tw.take_along_axis(z, z.argmax(-1, keepdims=True))[:, 0] - z.max(-1)
        return (z == tw.take_along_axis(z, y[:, None])).any(-1), peak

    found, peak = kernel(random(50, 300), random(2000, 300, seed=1), np.arange(50) * 7)
    assert found.all()
    assert_equal(peak, np.zeros(50))


def test_a_gather_sees_the_operands_as_they_were():
    @tw.jit
    def kernel(x, w, y):
        z = x @ w.T
        w[...] = 0
        return tw.take_along_axis(z, y[:, None])[:, 0]

    x, w, y = random(5, 8), random(2000, 8, seed=1), np.arange(5) * 7
    expected = (wide(x) * w[y]).sum(-1)
    assert_close(kernel(x, w, y), expected)


def joined_last(m, z, sink, v, soft):
    return soft(m.concatenate([z, m.broadcast_to(sink, (*z.shape[:2], 1))], axis=-1))[..., :-1] @ v


def joined_first(m, z, sink, v, soft):
    return soft(m.concatenate([m.broadcast_to(sink, (*z.shape[:2], 1)), z], axis=-1))[..., 1:] @ v


def by_hand(m, z, sink, v, soft):
    peak = m.maximum(z.max(axis=-1, keepdims=True), sink)
    terms = m.exp(z - peak)
    return terms @ v / (terms.sum(axis=-1, keepdims=True) + m.exp(sink - peak))


def two_products(m, z, sink, v, soft):
    other = v @ v[:, :5].mT + sink
    return soft(m.concatenate([other, z], axis=-1)) @ m.concatenate([v[:, :5], v], axis=1)


@pytest.mark.parametrize("spelling", [joined_last, joined_first, by_hand, two_products])
def test_attention_with_more_logits_stays_one_pass(spelling):
    def formula(m, q, k, v, sink, soft):
        i, j = m.arange(q.shape[1])[:, None], m.arange(q.shape[1])
        z = m.where((j < i) & (i - j < 100), q @ k.mT, -np.inf)  # the first row keeps nothing
        return spelling(m, z, sink[:, None, None], v, soft)

    @tw.jit(dynamic="t")
    def kernel(q: Heads, k: Heads, v: Heads, sink):
        return formula(tw, q, k, v, sink, tw.softmax)

    sink = np.array([-300, 1, 300], np.float32)
    for t in 5, 700:
        q, k, v = (random(3, t, 8, seed=i) for i in range(3))
        assert_close(
            kernel(q, k, v, sink), formula(np, wide(q), wide(k), wide(v), wide(sink), softmax), tolerance=1e-4
        )
    long = np.zeros((3, 8192, 8), np.float32)
    assert workspace(kernel, long, long, long, sink) < 4 * long.nbytes


def test_a_recurrence_stores_no_history_of_its_inputs():
    @tw.jit(dynamic="t")
    def kernel(steps: Rows, rates):
        decay = tw.exp(-abs(steps[:, :, None] * rates))
        state, out = tw.zeros(rates.shape), tw.empty_like(steps)
        for t in range(steps.shape[0]):
            state = decay[t] * state + (1 - decay[t])
            out[t] = state.sum(axis=-1)
        return out

    steps, rates = random(500, 40), random(40, 16, seed=1)
    expected = (1 - np.exp(-abs(wide(steps)[:, :, None] * rates)).cumprod(axis=0)).sum(-1)
    assert_close(kernel(steps, rates), expected)
    assert workspace(kernel, steps, rates) < steps.nbytes


def test_short_and_long_bags():
    @tw.jit(dynamic="n b")
    def kernel(table, ids: Annotated[Tensor, "n"], starts: Annotated[Tensor, "b"]):
        out = tw.empty((starts.shape[0] - 1, table.shape[1]))
        for b in tw.parallel(starts.shape[0] - 1):
            out[b] = table[ids[starts[b] : starts[b + 1]]].sum(axis=0)
        return out

    table, rng = random(100, 24), np.random.default_rng(0)
    for lengths in [], [0, 3, 1], [1023, 1024, 1025, 0, 20_000, 2], rng.integers(0, 8, 3000):
        starts = np.cumsum([0, *lengths])
        ids = rng.integers(0, 100, starts[-1])
        sums = np.cumsum([np.zeros(24), *wide(table)[ids]], axis=0)
        assert_close(kernel(table, ids, starts), np.diff(sums[starts], axis=0))
    tasks = sum(stage.tasks for stage in kernel.profile(table, ids, starts).stages)
    assert tasks < 1.1 * len(lengths)
    ids[77] = 100
    with pytest.raises(IndexError, match="index 100"):
        kernel(table, ids, starts)
