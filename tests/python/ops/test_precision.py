"""A result is as precise as its type says."""

import numpy as np
import pytest

from ops import recurrent
from support import assert_close, assert_equal, bfloat16, f32, random, softmax, wide
from tilewright import ops
from tilewright.bench.workloads import reference


def f64(*shape, seed=0):
    return random(*shape, dtype=np.float64, seed=seed)


def test_kda_in_float64(run):
    inputs = *(f64(5, 2, 8, seed=i) for i in range(3)), -abs(f64(5, 2, 8)), recurrent.sigmoid(f64(5, 2))
    expected, last = recurrent.kda(*inputs)
    o, state = run(ops.kda, *inputs)
    assert_close(o, expected, np.float64)
    assert_close(state, last[None], np.float64)

    states, slots = np.zeros((1, 2, 8, 8)), np.int32([0])
    o = run(ops.kda_step, *inputs, states, slots, cu_seqlens=np.int32([0, 5]))
    assert_close(o, expected, np.float64)
    with pytest.raises(TypeError, match="states must be float64, not float32"):
        run(ops.kda_step, *inputs, states.astype(np.float32), slots)


def test_gates_routing_and_rope_in_float64(run):
    x, a_log, bias = f64(3, 2, 8), f64(2), f64(2, 8)
    gate = -np.exp(a_log)[:, None] * np.logaddexp(0, x + bias)
    assert_close(run(ops.kda_gate, x, a_log, bias), gate, np.float64)

    ids, weights = run(ops.moe_route, np.array([[0.3, 0.3 + 1e-12, -1]]), topk=2, normalize=False)
    assert_equal(ids, [[1, 0]])
    assert_close(weights, recurrent.sigmoid([[0.3 + 1e-12, 0.3]]), np.float64)

    positions, frequencies = np.int32([0, 1, 7]), 1e4 ** -(np.arange(4) / 4)
    turned = run(ops.rope, x, positions, frequencies, layout="half")
    assert_close(turned, reference.rope(x, positions, frequencies, "half"), np.float64)


def test_float32_activations_are_not_rounded_for_bfloat16_weights_or_caches(run):
    assert_equal(run(ops.linear, f32(1001, 1000)[None], np.array([[1, -1]], bfloat16)), [[1]])
    q, kv = random(2, 3, 16), random(40, 16, dtype=bfloat16)
    expected = softmax(wide(q) @ wide(kv).T / 4) @ wide(kv)
    assert_close(run(ops.attention, q, kv[:, None], kv[:, None], causal=False), expected)
    every = np.tile(np.arange(40, dtype=np.int32), (2, 1))
    assert_close(run(ops.sparse_attention, q, kv, every, scale=0.25, v_dim=16), expected)


def test_layer_norm_of_rows_that_are_constant_or_nearly_so(run):
    x, weight = f32(1000.1, 100000.1, 3e15, 0.7)[:, None].repeat(768, axis=1), np.ones(768, np.float32)
    assert_equal(run(ops.layer_norm, x, weight), np.zeros(x.shape))
    x = random(4, 768) + np.float32(1e5)
    assert_close(run(ops.layer_norm, x, weight), reference.layer_norm(x, weight, 0))
