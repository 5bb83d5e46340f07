"""Each case checks one specialisation of a kernel against float64, calling it by `run(kernel, ...)`."""

from typing import Annotated

import numpy as np

import tilewright as tw
from formats.samples import E2M1, nibbles, random_bytes
from ops import recurrent
from ops.batches import Requests, dequantized, i32, is_quantized, random_scales
from ops.checkpoints import activations, as_seen_by, stored
from support import assert_close, assert_equal, bfloat16, float8, random, wide
from tilewright.bench.workloads import reference


def indexer(run, dtype):
    heads, size = 19, 70
    for batch in [([1, 0, 37, 3], [650, 20, 37, 16]), ([1, 1], [3000, 5])]:
        requests = Requests(*batch)
        k, k_scale = requests.cache(size, dtype)
        q, weights = random(requests.tokens, heads, size, dtype=dtype), random(requests.tokens, heads)
        q_scale = random_scales(requests.tokens, heads, dtype=dtype) if is_quantized(dtype) else None
        scales = {"q_scale": q_scale, "k_scale": k_scale}
        indices = run(tw.ops.lightning_indexer, q, k, weights, topk=24, **scales, **requests.arguments)
        for b, mine, positions in requests:
            keys = requests.sequence(b, k, k_scale)
            scores = reference.scores(dequantized(q, q_scale)[mine], keys, weights[mine], positions + 1)
            assert reference.selection_error(indices[mine], scores) < 1e-5


def indexer_bfloat16(run):
    indexer(run, bfloat16)


def indexer_int8(run):
    indexer(run, np.int8)


def sparse_attention(run):
    kv = random(700, 72, dtype=bfloat16)
    for tokens in (9, 2):
        q = random(tokens, 18, 72, dtype=bfloat16)
        indices = np.random.default_rng(0).integers(-200, 700, (tokens, 150), np.int32).clip(-1)
        out, lse = run(tw.ops.sparse_attention, q, kv, indices, scale=0.2, v_dim=41, return_lse=True)
        expected = reference.attention(q, kv, indices, 0.2, 41)
        assert_close(out, expected[0], bfloat16)
        assert_close(lse, expected[1])


def kda_inputs(tokens):
    q, k, g = (random(tokens, 2, 36, seed=seed) for seed in range(3))
    beta = recurrent.sigmoid(random(tokens, 2)).astype(np.float32)
    return q, k, random(tokens, 2, 21), -np.exp(2 * g - 3), beta


def kda(run):
    for tokens in (100, 3):
        call = kda_inputs(tokens)
        (o, state), expected = run(tw.ops.kda, *call), recurrent.kda(*call)
        assert_close(o, expected[0])
        assert_close(state[0], expected[1])


def kda_step(run):
    call, pool, slots = kda_inputs(3), random(5, 2, 36, 21), i32(4, -1, 0)

    def advance(tokens, state):
        return recurrent.kda(*(x[tokens] for x in call), state)

    expected, after = recurrent.step(advance, call[2].shape, pool, slots)
    assert_close(run(tw.ops.kda_step, *call, pool, slots), expected)
    assert_close(pool, after)


def linear(run, dtype):
    w, scale, meant = stored(139, 1100, dtype=dtype)
    for tokens in (70, 5, 1):
        x = activations(tokens, 1100, bfloat16)
        assert_close(run(tw.ops.linear, x, w, w_scale=scale), as_seen_by(x, dtype) @ meant.T, bfloat16)


def linear_float8(run):
    linear(run, float8)


def linear_int8(run):
    linear(run, np.int8)


def linear_with_a_table_of_codes(run):
    codes, exponents = random_bytes(45, 544), random_bytes(45, 34) % 4 + 125
    meant = np.float64(E2M1)[nibbles(codes)] * 2.0 ** (wide(exponents) - 127).repeat(32, axis=1)
    for tokens in (13, 1):
        x = activations(tokens, 1088, np.float32)
        assert_close(run(mxfp4_linear, x, codes, exponents), as_seen_by(x, np.int8) @ meant.T)


@tw.jit(dynamic="t")
def mxfp4_linear(x: Annotated[tw.Tensor, "t k"], codes, exponents):
    return tw.ops.linear(x, tw.formats.mxfp4(codes, exponents))


def norm(run):
    x, weight, bias = random(7, 75, dtype=np.float16), random(75, dtype=bfloat16), random(75)
    assert_close(run(tw.ops.layer_norm, x, weight, bias), reference.layer_norm(x, weight, bias), np.float16)


@tw.jit
def awkward(x, a, b):
    return (
        x.astype(tw.int32),
        x.astype(tw.uint8),
        tw.maximum(x, x[::-1]),
        x.max(),
        tw.sort(x),
        a @ a.T,
        b @ b.T,
    )


def values_on_which_processors_differ(run):
    x = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, -1.5, 255.9, 1e-40, 7, -0.0, 300])
    a = np.resize(np.int8([-128, 127, -128, -1, -128]), (21, 67))
    b = np.resize(np.int16([-32768, 32767, -32768, -32768, 5]), (21, 67))
    whole, byte, larger, largest, ordered, aa, bb = run(awkward, x, a, b)
    assert_equal(whole, np.nan_to_num(wide(x)).clip(-(2**31), 2**31 - 1).astype(np.int32))
    assert_equal(byte, np.nan_to_num(x).clip(0, 255).astype(np.uint8))
    assert_equal(larger, np.maximum(x, x[::-1]))
    assert_equal(largest, np.nan)
    assert_equal(ordered, np.sort(x))
    assert_equal(aa, (wide(a) @ wide(a).T))
    assert_equal(bb, (wide(b) @ wide(b).T).astype(np.int64).astype(np.int32))


CASES = [
    indexer_bfloat16,
    indexer_int8,
    sparse_attention,
    kda,
    kda_step,
    linear_float8,
    linear_int8,
    linear_with_a_table_of_codes,
    norm,
    values_on_which_processors_differ,
]
