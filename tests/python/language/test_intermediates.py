"""A large tensor that can be computed where it is read is not stored."""

import itertools
import re
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, fenced, logsumexp, random, softmax, wide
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
def test_cross_entropy_holds_a_band_of_logits_and_is_never_negative(loss):
    @tw.jit(dynamic="t")
    def kernel(x: Rows, w, y: Labels):
        return LOSSES[loss](3 * (x @ w.T), y)

    x, w = random(64, 200), random(5000, 200, seed=1)
    z = 3 * wide(x) @ wide(w).T
    y = np.where(np.arange(64) % 2 == 0, z.argmax(-1), 7)
    found = kernel(x, w, y)
    assert_close(found, logsumexp(z, axis=-1) - z[np.arange(64), y])
    assert found.min() >= 0
    with pytest.raises(IndexError, match="index 5000"):
        kernel(x, w, np.where(y == 7, 5000, y))
    tokens = 50_000
    assert (
        workspace(kernel, np.zeros((tokens, 200), np.float32), w, np.zeros(tokens, int)) < tokens * 5000 / 2
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_a_mean_loss_over_a_real_vocabulary_holds_a_small_part_of_its_logits(loss):
    @tw.jit(dynamic="t")
    def kernel(x: Rows, w, y: Labels):
        return LOSSES[loss](x @ w.T, y).mean()

    x, w, y = random(70, 40), random(900, 40, seed=1), np.arange(70) * 11
    z = wide(x) @ wide(w).T
    assert_close(kernel(x, w, y), (logsumexp(z, axis=-1) - z[np.arange(70), y]).mean())
    x, w = np.empty((2048, 4096), tw.bfloat16), np.empty((128256, 4096), tw.bfloat16)
    assert workspace(kernel, x, w, np.zeros(2048, int)) < 2048 * 128256 * 4 / 5


def test_a_weighted_loss_as_a_product_holds_a_small_part_of_its_logits():
    @tw.jit(dynamic="t")
    def kernel(x: Rows, w, y: Labels, weights: Labels):
        z = x @ w.T
        return weights @ (tw.logsumexp(z, axis=-1) - z[tw.arange(x.shape[0]), y])

    x, w, y, weights = random(70, 40), random(900, 40, seed=1), np.arange(70) * 11, random(70) ** 2
    z = wide(x) @ wide(w).T
    assert_close(kernel(x, w, y, weights), wide(weights) @ (logsumexp(z, axis=-1) - z[np.arange(70), y]))
    x, w = np.empty((2048, 4096), tw.bfloat16), np.empty((128256, 4096), tw.bfloat16)
    assert workspace(kernel, x, w, np.zeros(2048, int), random(2048)) < 2048 * 128256 * 4 / 5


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


def test_short_bags_check_their_indices_and_read_none_past_the_end():
    @tw.jit(dynamic="n b")
    def bags(table, items: Annotated[Tensor, "n"], offsets: Annotated[Tensor, "b"]):
        out = tw.empty((offsets.shape[0] - 1, table.shape[1]))
        for b in tw.parallel(out.shape[0]):
            out[b] = table[items[offsets[b] : offsets[b + 1]]].sum(axis=0)
        return out

    table, offsets = random(50, 64), np.cumsum([0, *np.arange(200) % 7])
    items = np.arange(offsets[-1] + 3) * 7 % 50
    items[-3:] = -(2**62), 2**62, 50  # in no bag, but prefetched
    expected = [wide(table)[items[a:b]].sum(axis=0) for a, b in itertools.pairwise(offsets)]
    assert_close(bags(table, fenced(items, "end"), offsets), np.array(expected))
    items[100] = 50
    with pytest.raises(IndexError, match="index 50"):
        bags(table, items, offsets)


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
