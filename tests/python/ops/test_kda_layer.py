"""The gate and the output norm, alone and in a whole KDA layer."""

from types import SimpleNamespace
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from ops import recurrent
from ops.batches import i32
from ops.recurrent import offsets
from support import assert_close, bfloat16, f32, random, wide
from tilewright import Tensor, ops

HIDDEN, HEADS, SIZE = 24, 3, 10
WIDTH = HEADS * SIZE
A_LOG, DT_BIAS = random(HEADS), random(WIDTH)


@pytest.mark.parametrize("tokens", [0, 7])
@pytest.mark.parametrize(("lower_bound", "shape"), [(None, (HEADS, SIZE)), (-5, WIDTH), (-2.5, WIDTH)])
def test_both_gate_laws(run, lower_bound, shape, tokens):
    x = random(tokens, HEADS, SIZE, dtype=bfloat16)
    g = run(ops.kda_gate, x, A_LOG, DT_BIAS.reshape(shape), lower_bound=lower_bound)
    assert_close(g, recurrent.gate(x, A_LOG, DT_BIAS, lower_bound))


@pytest.mark.parametrize(("lower_bound", "shape"), [(None, (HEADS, SIZE)), (-5, WIDTH)])
def test_gates_saturate_without_overflow(run, lower_bound, shape):
    x = np.resize(f32(-np.inf, -1e30, -200, 200, 1e30, np.inf), (1, HEADS, SIZE)).astype(bfloat16)
    g = run(ops.kda_gate, x, A_LOG, DT_BIAS.reshape(shape), lower_bound=lower_bound)
    np.testing.assert_allclose(g, recurrent.gate(x, A_LOG, DT_BIAS, lower_bound), rtol=2e-6, atol=1e-12)
    assert (g <= 0).all()


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_the_gated_norm(run, dtype):
    x, gate, weight = random(4, 3, 37, dtype=dtype), random(4, 3, 37, dtype=dtype, seed=1), random(37)
    x[0] = 0
    expected = recurrent.gated_norm(x, gate, weight, 0.1)
    assert_close(run(ops.gated_rms_norm, x, gate, weight, eps=0.1), expected, dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.kda_gate(x, A_LOG, random(SIZE, HEADS)), r"\[30\] or \[3, 10\], not \[10, 3\]"),
        (lambda x: ops.kda_gate(x, random(2), DT_BIAS), "a_log"),
        (lambda x: ops.kda_gate(x, A_LOG, DT_BIAS, lower_bound=5), "lower_bound must be negative"),
        (lambda x: ops.gated_rms_norm(x, x[:1], random(SIZE)), "gate"),
        (lambda x: ops.gated_rms_norm(x, x[0], random(SIZE)), "gate"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(random(2, HEADS, SIZE, dtype=bfloat16))


@pytest.mark.parametrize(
    ("model", "name", "lower_bound"), [("kimi_linear", "KimiLinear", None), ("glm5_next", "Glm5NextText", -5)]
)
def test_gates_agree_with_transformers(model, name, lower_bound):
    torch = pytest.importorskip("torch")
    module = pytest.importorskip(f"transformers.models.{model}.modeling_{model}")
    sizes = {"hidden_size": HIDDEN, "linear_head_dim": SIZE, "linear_num_heads": HEADS}
    gate = getattr(module, f"{name}ForgetGate")(SimpleNamespace(**sizes, linear_lower_bound=lower_bound))
    gate.f_a_proj = gate.f_b_proj = torch.nn.Identity()
    x = torch.from_numpy(10 * random(9, HEADS, SIZE)).bfloat16()
    with torch.no_grad():
        gate.A_log.view(-1).copy_(torch.from_numpy(A_LOG))
        gate.dt_bias.copy_(torch.from_numpy(DT_BIAS))
        g = ops.kda_gate(x, gate.A_log.view(-1), gate.dt_bias, lower_bound=lower_bound)
        assert_close(g.numpy(), gate(x.view(1, 9, WIDTH))[0])


# The rows of the first are the projections for q, k, v, the decay, the output's gate and beta.
WEIGHTS = (
    random(5 * WIDTH + HEADS, HIDDEN) / 5,
    random(3 * WIDTH, 1, 4),
    A_LOG,
    DT_BIAS,
    random(SIZE),
    random(HIDDEN, WIDTH),
)


def layer(x, weights, convolve, recur):
    w_in, w_conv, a_log, dt_bias, w_norm, w_out = weights
    p = ops.linear(x, w_in)
    mixed, *conv_state = convolve(p[:, : 3 * WIDTH], w_conv)
    q, k, v = tw.split(mixed.reshape(-1, 3 * HEADS, SIZE), 3, axis=1)
    decay, gate = tw.split(p[:, 3 * WIDTH : 5 * WIDTH].reshape(-1, 2 * HEADS, SIZE), 2, axis=1)
    g = ops.kda_gate(decay, a_log, dt_bias, lower_bound=-5)
    o, *state = recur(q, k, v, g, tw.sigmoid(p[:, 5 * WIDTH :]))
    return ops.linear(ops.gated_rms_norm(o, gate, w_norm).reshape(-1, WIDTH), w_out), *conv_state, *state


def expected_layer(x):
    w_in, w_conv, a_log, dt_bias, w_norm, w_out = WEIGHTS
    mixed, decay, gate, beta = np.split(wide(x) @ w_in.T, [3 * WIDTH, 4 * WIDTH, 5 * WIDTH], axis=1)
    parts = *np.split(recurrent.conv(mixed, w_conv)[0], 3, axis=1), decay, gate
    q, k, v, decay, gate = (part.reshape(-1, HEADS, SIZE) for part in parts)
    o, _ = recurrent.kda(q, k, v, recurrent.gate(decay, a_log, dt_bias, -5), recurrent.sigmoid(beta))
    return recurrent.gated_norm(o, gate, w_norm).reshape(-1, WIDTH) @ w_out.T


def test_a_layer_as_one_kernel_prefills_and_then_decodes_with_drafts(jit):
    @jit(dynamic="t")
    def prefill(x: Annotated[Tensor, "t d"], w_in, w_conv, a_log, dt_bias, w_norm, w_out, starts):
        return layer(
            x,
            (w_in, w_conv, a_log, dt_bias, w_norm, w_out),
            lambda *args: ops.causal_conv(*args, cu_seqlens=starts),
            lambda *args: ops.kda(*args, cu_seqlens=starts),
        )

    @jit
    def decode(x, w_in, w_conv, a_log, dt_bias, w_norm, w_out, rows, states, slots, accepted):
        return layer(
            x,
            (w_in, w_conv, a_log, dt_bias, w_norm, w_out),
            lambda *args: [ops.causal_conv_step(*args, rows, slots, accepted=accepted)],
            lambda *args: [ops.kda_step(*args, states, slots, accepted=accepted)],
        )[0]

    history = [random(length, HIDDEN) for length in (70, 0, 2)]
    y, *prefilled = prefill(np.concatenate(history), *WEIGHTS, offsets(70, 0, 2))
    assert_close(y, np.concatenate([expected_layer(x) for x in history]), tolerance=1e-5)

    slots, accepted = i32([5, 0], [1, 6], [3, 2]), i32(1, 1, 1)
    pools = [np.full((7, *state.shape[1:]), np.nan, np.float32) for state in prefilled]
    for pool, state in zip(pools, prefilled, strict=True):
        pool[slots[:, 0]] = state
    for seed, stand in enumerate([(1, 2, 2), (2, 1, 2), (1, 1, 1)]):
        drafts = random(3, 2, HIDDEN, seed=seed)
        y = decode(drafts.reshape(6, HIDDEN), *WEIGHTS, *pools, slots, accepted)
        expected = [expected_layer(np.concatenate(pair))[-2:] for pair in zip(history, drafts, strict=True)]
        assert_close(y, np.concatenate(expected), tolerance=1e-5)
        history = [np.concatenate([history[b], drafts[b, : stand[b]]]) for b in range(3)]
        accepted = i32(*stand)
