"""Each case checks one specialisation of a kernel against float64, calling it by `run(kernel, ...)`."""

import re
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from language.test_random import stream
from ops import recurrent
from ops.batches import Requests, changed, i32
from ops.test_attention import expected_attention
from ops.test_moe import Experts
from support import assert_close, assert_equal, bfloat16, erf, random, softmax, topk, wide
from tilewright import Tensor
from tilewright.bench.workloads import reference

CASES = []
SELECTION_TOLERANCE = 1e-5


def assert_selects(indices, scores):
    assert reference.selection_error(indices, scores) < SELECTION_TOLERANCE


def case(function):
    CASES.append(function)
    return function


@case
def rms_norm(run):
    weight = random(7168, dtype=bfloat16)
    for tokens in (5, 1, 0, 37):
        x = random(tokens, 7168, dtype=bfloat16)
        assert_close(run(tw.ops.rms_norm, x, weight), reference.rms_norm(x, weight), bfloat16)


@case
def layer_norm(run):
    x, weight, bias = random(7, 75, dtype=np.float16), random(75, dtype=bfloat16), random(75)
    assert_close(run(tw.ops.layer_norm, x, weight, bias), reference.layer_norm(x, weight, bias), np.float16)


@tw.jit(dynamic="t n")
def rows_softmax(x: Annotated[Tensor, "t n"]):
    return tw.softmax(x, axis=-1)


@case
def softmax_of_any_width(run):
    for shape in [(5, 1000), (1, 70001), (3, 1), (0, 4)]:
        x = 20 * random(*shape)
        x[1:2] = -np.inf
        assert_close(run(rows_softmax, x), softmax(x))


@tw.jit(dynamic="t")
def dense(x: Annotated[Tensor, "t k"], w: Annotated[Tensor, "n k"], bias: Annotated[Tensor, "n"]):
    return tw.gelu(x @ w.T + bias).astype(x.dtype)


def check_dense(run, dtype, outputs, depth):
    w, bias = (random(outputs, depth) / depth**0.5).astype(dtype), random(outputs)
    for tokens in (130, 1, 7):
        x = random(tokens, depth, dtype=dtype)
        z = wide(x) @ wide(w).T + bias
        assert_close(run(dense, x, w, bias), z / 2 * (1 + erf(z / 2**0.5)), dtype)


@case
def matmul_with_an_epilogue(run):
    check_dense(run, bfloat16, 384, 512)


@case
def matmul_of_odd_sizes(run):
    check_dense(run, np.float16, 75, 203)


@case
def matmul_in_float32(run):
    check_dense(run, np.float32, 100, 150)


@case
def indexer(run):
    for tokens, keys in [(3, 5000), (1, 9000), (20, 100)]:
        q, k = random(tokens, 16, 128, dtype=bfloat16), random(keys, 128, dtype=bfloat16)
        weights = random(tokens, 16)
        indices = run(tw.ops.lightning_indexer, q, k, weights)
        scores = reference.scores(q, k, weights, np.arange(keys - tokens, keys) + 1)
        assert_selects(indices, scores)


@case
def paged_indexer(run):
    requests = Requests([1, 0, 17, 3], [650, 20, 37, 16], page=16)
    k, _ = requests.cache(64, bfloat16)
    q, weights = random(requests.tokens, 19, 64, dtype=bfloat16), random(requests.tokens, 19)
    indices = run(tw.ops.lightning_indexer, q, k, weights, topk=24, **requests.arguments)
    for b, mine, positions in requests:
        scores = reference.scores(q[mine], requests.sequence(b, k), weights[mine], positions + 1)
        assert_selects(indices[mine], scores)


@case
def sparse_attention(run):
    kv = random(700, 576, dtype=bfloat16)
    for tokens in (3, 1):
        q = random(tokens, 16, 576, dtype=bfloat16)
        indices = np.random.default_rng(0).integers(-200, 700, (tokens, 300), np.int32).clip(-1)
        indices[1:2] = -1
        out = run(tw.ops.sparse_attention, q, kv, indices, scale=0.05)
        assert_close(out, reference.attention(q, kv, indices, 0.05, 512)[0], bfloat16)
    with pytest.raises(ValueError, match="indices holds 700"):
        run(tw.ops.sparse_attention, q, kv, changed(indices, (0, 5), 700), scale=0.05)


@case
def attention(run):
    for queries, keys in [(150, 200), (1, 1500), (3, 3)]:
        q = random(queries, 8, 128, dtype=bfloat16)
        k, v = (random(keys, 2, 128, dtype=bfloat16, seed=seed) for seed in (1, 2))
        assert_close(run(tw.ops.attention, q, k, v), expected_attention(q, k, v), bfloat16)


@case
def attention_to_no_keys(run):
    q, k = random(70, 2, 64, dtype=bfloat16), random(0, 2, 64, dtype=bfloat16)
    assert_equal(run(tw.ops.attention, q, k, k, causal=False), np.zeros(q.shape))


@case
def paged_attention(run):
    requests = Requests([1, 0, 37, 3], [900, 20, 37, 16], page=16)  # the first has keys for several tasks
    k, v = (requests.poisoned(2, size, dtype=bfloat16) for size in (64, 48))
    for b, length in enumerate(requests.lengths):
        for cache in (k, v):
            cache[requests.slots(b)] = random(length, *cache.shape[2:], dtype=bfloat16, seed=b)
    q = random(requests.tokens, 6, 64, dtype=bfloat16)
    out = run(tw.ops.attention, q, k, v, **requests.arguments)
    for b, mine, _ in requests:
        assert_close(
            out[mine], expected_attention(q[mine], k[requests.slots(b)], v[requests.slots(b)]), bfloat16
        )
    arguments = requests.arguments | {"block_table": changed(requests.table, (0, 3), 999)}
    with pytest.raises(ValueError, match=re.escape("block_table holds 999, but the cache has no such page")):
        run(tw.ops.attention, q, k, v, **arguments)


def kda_inputs(tokens, heads, key, value):
    q, k, g = (random(tokens, heads, key, seed=seed) for seed in range(3))
    beta = recurrent.sigmoid(random(tokens, heads)).astype(np.float32)
    return q, k, random(tokens, heads, value), -np.exp(2 * g - 3), beta


@case
def kda(run):
    for tokens in (100, 3):
        call = kda_inputs(tokens, 2, 128, 128)
        (o, state), expected = run(tw.ops.kda, *call), recurrent.kda(*call)
        assert_close(o, expected[0])
        assert_close(state[0], expected[1])


@case
def kda_step(run):
    call, pool, slots = kda_inputs(3, 2, 128, 128), random(5, 2, 128, 128), i32(4, -1, 0)

    def advance(tokens, state):
        return recurrent.kda(*(x[tokens] for x in call), state)

    expected, after = recurrent.step(advance, call[2].shape, pool, slots)
    assert_close(run(tw.ops.kda_step, *call, pool, slots), expected)
    assert_close(pool, after)


@case
def kda_of_several_sequences(run):
    call, starts, before = kda_inputs(103, 2, 64, 64), i32(0, 100, 100, 103), random(3, 2, 64, 64)
    o, states = run(tw.ops.kda, *call, initial_state=before, cu_seqlens=starts)
    for n, mine in enumerate(map(slice, starts, starts[1:])):
        expected = recurrent.kda(*(x[mine] for x in call), before[n])
        assert_close(o[mine], expected[0])
        assert_close(states[n], expected[1])


@case
def moe(run):
    experts = Experts(bfloat16, 192, 80)
    for tokens in (150, 1, 0):
        call = experts.call(tokens, bfloat16)
        call["expert_ids"][::5] = 4, -1, 4
        assert_close(run(tw.ops.moe, **call), experts.expected(**call), bfloat16)
    call = experts.call(3, bfloat16)
    with pytest.raises(ValueError, match="expert_ids holds 6"):
        run(tw.ops.moe, **call | {"expert_ids": changed(call["expert_ids"], (1, 2), 6)})


@tw.jit(dynamic="n")
def best(x: Annotated[Tensor, "t n"]):
    return tw.topk(x, 50)


@case
def top_k_with_ties_and_nan(run):
    for length in (20000, 30):
        x = np.round(random(3, length), 1)
        x[0, ::3], x[1, 5:], x[2, :9] = np.nan, -np.inf, [0.0, -0.0, np.inf] * 3
        for actual, expected in zip(run(best, x), topk(x, 50), strict=True):
            assert_equal(actual, expected)


@tw.jit(dynamic="t b")
def stretches(NULL: Annotated[Tensor, "t 64"], x, x_desc: Annotated[Tensor, "b 2"]):
    """Its names are those of a macro, and of what TileLang calls a tensor map."""
    out = tw.zeros(NULL.shape, tw.float32)
    for b in tw.parallel(x_desc.shape[0]):
        own = slice(x_desc[b, 0], x_desc[b, 1])
        out[own] = NULL[own] @ x
    return out


@case
def ragged_products(run):
    rows, w = random(400, 64, dtype=bfloat16), random(64, 64, dtype=bfloat16)
    for bounds in [(260, 391, 7, 7, 3, 259, 391, 392), ()]:
        expected = np.zeros(rows.shape)
        for start, stop in (bounds := i32(*bounds).reshape(-1, 2)):
            expected[start:stop] = wide(rows[start:stop]) @ wide(w)
        assert_close(run(stretches, rows, w, bounds), expected)


@tw.jit(dynamic="t n")
def in_order(x: Annotated[Tensor, "t n"]):
    return tw.sort(x), tw.argsort(x)


@case
def sort_of_any_length(run):
    for shape in [(3, 700), (1, 16400), (2, 1), (2, 0)]:
        x = np.round(random(*shape), 1)
        x[0, ::3], x[0, 1::7], x[0, 2::11] = np.nan, -0.0, -np.inf
        values, order = run(in_order, x)
        assert_equal(values, np.sort(x))
        assert_equal(order, np.argsort(x, kind="stable"))


@tw.jit(dynamic="t")
def tally(totals, x: Annotated[Tensor, "t d"], rows: Annotated[Tensor, "t"]):
    tw.add_at(totals, rows, tw.cumsum(tw.concatenate([x, -x[:, ::2]], axis=1), axis=1))
    return x.max(axis=0)


@case
def scan_and_scatter(run):
    totals, x, rows = random(4, 15), changed(random(9, 10), (2, 3), np.nan), i32(3, 0, 1, 3, 3, 0, 0, 3, 0)
    expected = wide(totals)
    np.add.at(expected, rows, np.cumsum(np.hstack([wide(x), -wide(x)[:, ::2]]), axis=1))
    assert_equal(run(tally, totals, x, rows), x.max(axis=0))
    assert_close(totals, expected)
    unnamed = totals[0].copy()
    with pytest.raises(IndexError, match="4"):
        run(tally, totals, x, changed(rows.clip(1), 7, 4))
    assert_equal(totals[0], unnamed)


@tw.jit
def against_the_least(x):
    least = -(2**31)
    tests = x == least, x != least, x < least, x <= least, x > least, x >= least
    return sum(test.astype(tw.int32) * 2**bit for bit, test in enumerate(tests)) + (x - least)


@case
def the_least_int32(run):
    x = i32(-(2**31), 1 - 2**31, -1, 0, 5)
    assert_equal(run(against_the_least, x), i32(41, 51, 49 - 2**31, 50 - 2**31, 55 - 2**31))


def wrapping(x, byte):
    wide_x = x.astype(np.int64) * 0x123456789ABCDEF
    tests = x + 1 > x, abs(x) < 0, -x < 0, (x & 255) << 24 < 0, byte.astype(np.int8) < 0, byte + byte < byte
    counted = (x > 0).astype(np.int64)
    return (
        *tests,
        (wide_x + counted) * counted,
        x * 37 % 5,
        wide_x * 37 % 5,
        (wide_x & 0xFFFFFFFF).astype(np.int32) // 3,
    )


@case
def integers_wrap(run):
    x = np.resize(i32(-(2**31), 2**31 - 1, 200, -1, 0, 123456789, -987654321), 4096)
    kernel = tw.jit(lambda x, byte: wrapping(x, byte))
    for actual, expected in zip(
        run(kernel, x, x.astype(np.uint8)), wrapping(x, x.astype(np.uint8)), strict=True
    ):
        assert_equal(actual, expected)


def without_algebra(x, y):
    return (x + y) - y, x - x, x * 0.0, 0.0 / x, 1.0 / (x + 0.0), x * y - (x * y).max(axis=1, keepdims=True)


@case
def floats_follow_ieee(run):
    x, y = 1e6 * random(2, 4, 1024)
    x[0, :5] = np.inf, np.nan, 0.0, -0.0, 1e-3
    with np.errstate(all="ignore"):
        expected = without_algebra(x, y)
    for actual, each in zip(run(tw.jit(without_algebra), x, y), expected, strict=True):
        assert_equal(actual, each)


@tw.jit
def masks(x, given):
    return x > 0, given & (x < 1), tw.where(given, x, -x), tw.pad(given, [(1, 2), (0, 9)], "reflect")


@case
def large_masks(run):
    x = random(12, 2048, dtype=bfloat16)
    given = random(12, 2048) > 0.5
    expected = x > 0, given & (x < 1), np.where(given, x, -x), np.pad(given, [(1, 2), (0, 9)], "reflect")
    for actual, each in zip(run(masks, x, given), expected, strict=True):
        assert_equal(actual, each)


@tw.jit(dynamic="t")
def relay(state, rows: Annotated[Tensor, "t n"], spread: tw.Float):
    for iteration in range(rows.shape[0]):
        state[...] = state[rows[iteration]] * (1 / spread) * rows.shape[0] ** -0.5 + 1


@case
def loop_of_launches(run):
    state = random(64, 3000)
    rows = np.random.default_rng(0).integers(0, 64, (4, 64), np.int32)
    iterations = [wide(state)]
    for chosen in rows:
        iterations.append(iterations[-1][chosen] / 3 + 1)
    again = state.copy()
    run(relay, state, rows, 1.5)
    assert_close(state, iterations[-1])
    with pytest.raises(IndexError, match="64"):
        run(relay, again, changed(rows, (1, 9), 64), 1.5)
    assert_close(again, iterations[1])


@case
def statistics_and_padding(run):
    def formulas(m, x):
        padded = m.pad(x, ((0, 0), (2, 3)), "reflect")
        return x.std(1, ddof=1), m.sign(x) * m.isfinite(x), m.exp2(x), padded, m.roll(x, 5, 1), m.tril(x, 1)

    x = random(5, 24)
    for actual, expected in zip(
        run(tw.jit(lambda x: formulas(tw, x)), x), formulas(np, wide(x)), strict=True
    ):
        assert_close(actual, expected)


@case
def reversed_orders(run):
    x = np.round(random(3, 40))
    x[0, :2] = np.nan, -np.inf
    kernel = tw.jit(lambda x: (tw.argsort(x, descending=True), tw.topk(x, 4, largest=False).indices))
    descending, smallest = run(kernel, x)
    assert_equal(descending, np.argsort(-x, kind="stable"))
    assert_equal(smallest, np.argsort(x, kind="stable")[:, :4])


@case
def random_numbers(run):
    @tw.jit
    def kernel(x, seed: tw.Int):
        return x + tw.random.uniform(seed, x.shape)

    assert_equal(run(kernel, np.zeros((30, 512), "f"), -5), wide(stream(-5, 0, 30, 512) >> 40) / 2**24)


@tw.jit
def two_layers(x, first, second):
    return tw.relu(x @ first.T).astype(x.dtype) @ second.T


@case
def chained_products(run):
    x, first, second = (random(rows, 64, dtype=bfloat16, seed=rows) for rows in (384, 64, 520))
    hidden = wide(np.maximum(wide(x) @ wide(first).T, 0).astype(bfloat16))
    assert_close(run(two_layers, x, first, second), hidden @ wide(second).T, tolerance=2**-8)


@tw.jit(dynamic="n")
def look_up(out, table: Annotated[Tensor, "n d"], rows):
    for b in tw.parallel(rows.shape[0]):
        out[b] = table[rows[b]] * 2


@case
def gather_from_an_empty_table(run):
    out, table = random(3, 8, 250), random(40, 250)
    rows = np.random.default_rng(0).integers(0, 40, (3, 8), np.int32)
    run(look_up, out, table, rows)
    assert_equal(out, 2 * table[rows])
    with pytest.raises(IndexError):
        run(look_up, out, table[:0], 0 * rows)


@tw.jit(dynamic="t")
def floored_norm(x: Annotated[Tensor, "t n"], floors: Annotated[Tensor, "t"]):
    return x * tw.rsqrt((x * x).sum(axis=1) + floors)[:, None]


@case
def sum_beside_an_item_in_memory(run):
    x, floors = random(3, 4096), 4096 * abs(random(3))
    assert_close(run(floored_norm, x, floors), x / np.sqrt((wide(x) ** 2).sum(axis=1) + floors)[:, None])


ONLY_ON_CUDA = [moe, sort_of_any_length]
# Lowering takes up to a minute a case. Only the long run does it for the others.
SAMPLE = [layer_norm, matmul_with_an_epilogue, paged_attention, kda_step]
SAMPLE += [top_k_with_ties_and_nan, scan_and_scatter, the_least_int32, loop_of_launches]
SAMPLE += [integers_wrap, floats_follow_ieee, large_masks, gather_from_an_empty_table]
LOWERED = [pytest.param(each, marks=[pytest.mark.long] * (each not in SAMPLE)) for each in CASES]
