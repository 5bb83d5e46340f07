import numpy as np
import pytest

from ops.checkpoints import activations, as_seen_by, stored, to_torch
from support import assert_close, assert_equal, bfloat16, float8, random, wide
from tilewright.ops import linear

pytestmark = pytest.mark.filterwarnings("ignore:kernel .linear. has been specialised")

OUTPUTS, SHORT, LONG = 141, 37, 1163


@pytest.mark.parametrize("tokens", [0, 1, 2, 3, 5, 13, 101])
@pytest.mark.parametrize("depth", [SHORT, LONG])
@pytest.mark.parametrize("kind", [bfloat16, np.int8, float8])
def test_each_format_with_few_and_many_rows(run, kind, depth, tokens):
    x, (w, scale, meant) = activations(tokens, depth, bfloat16), stored(OUTPUTS, depth, dtype=kind)
    assert_close(run(linear, x, w, w_scale=scale), as_seen_by(x, kind) @ meant.T, bfloat16)


@pytest.mark.parametrize("shape", [(2, 0), (1, 1), (1, 3), (3, 11)])
@pytest.mark.parametrize("kind", [np.float32, np.int8, float8])
def test_float32_rows_keep_their_precision_with_leading_axes_and_a_bias(run, kind, shape):
    x = activations(np.prod(shape), LONG, np.float32).reshape(*shape, LONG)
    (w, scale, meant), bias = stored(OUTPUTS, LONG, dtype=kind), random(OUTPUTS)
    scale = scale[:, None] if kind == np.int8 else scale
    assert_close(run(linear, x, w, bias, w_scale=scale), as_seen_by(x, kind) @ meant.T + bias)


@pytest.mark.parametrize("tokens", [1, 3, 101])
@pytest.mark.parametrize("depth", [SHORT, LONG])
def test_an_fp8_nan_spoils_its_own_output_alone(run, depth, tokens):
    x, (w, scale, meant) = activations(tokens, depth, bfloat16), stored(OUTPUTS, depth, dtype=float8)
    for at, bits in [((3, 5), 0x7F), ((140, -1), 0xFF)]:
        w.view(np.uint8)[at], meant[at] = bits, np.nan
    assert_close(run(linear, x, w, w_scale=scale), wide(x) @ meant.T, bfloat16)


@pytest.mark.parametrize("tokens", [1, 101])
def test_every_fp8_value_is_read_exactly(run, tokens):
    w, scale = np.zeros((OUTPUTS, LONG), float8), np.full((2, 10), 2**-12, np.float32)
    x = np.zeros((tokens, LONG), bfloat16)
    x[:, 700] = 1
    for first in (0, 256 - OUTPUTS):
        w.view(np.uint8)[:, 700] = np.arange(first, first + OUTPUTS)
        assert_equal(run(linear, x, w, w_scale=scale), np.tile(wide(w[:, 700]) / 2**12, (tokens, 1)))


@pytest.mark.parametrize("tokens", [2, 101])
def test_int8_extremes_do_not_saturate_and_a_row_of_zeros_gives_zeros(run, tokens):
    x = np.resize([0, 1, -1], tokens)[:, None].repeat(LONG, axis=1).astype(bfloat16)
    w = np.resize(np.int8([-128, 127]), OUTPUTS)[:, None].repeat(LONG, axis=1)
    assert_close(run(linear, x, w, w_scale=np.ones(OUTPUTS, np.float32)), wide(x) @ w.T, bfloat16)


def test_an_outlier_spoils_only_its_own_block_of_channels():
    x, (w, scale, meant) = random(2, LONG), stored(OUTPUTS, LONG, dtype=np.int8)
    x[:, 40], w[:, 32:64], meant[:, 32:64] = 1e4, 0, 0
    assert_close(linear(x, w, w_scale=scale), wide(x) @ meant.T, tolerance=0.01)


def test_activations_can_stay_as_they_are():
    x, (w, scale, meant) = random(2, SHORT), stored(OUTPUTS, SHORT, dtype=np.int8)
    assert_close(linear(x, w, w_scale=scale, quantize_activations=False), wide(x) @ meant.T)


@pytest.mark.parametrize("kind", [bfloat16, np.int8, float8])
def test_pytorch_tensors(kind):
    torch = pytest.importorskip("torch")
    x, (w, scale, meant) = activations(3, SHORT, bfloat16), stored(OUTPUTS, SHORT, dtype=kind)
    y = linear(to_torch(torch, x), to_torch(torch, w), w_scale=to_torch(torch, scale))
    assert y.dtype == torch.bfloat16
    assert_close(y.float().numpy().astype(bfloat16), as_seen_by(x, kind) @ meant.T, bfloat16)


@pytest.mark.parametrize(
    ("kind", "scale", "message"),
    [
        (np.int8, None, "w is int8, so it needs w_scale"),
        (bfloat16, (OUTPUTS,), "w is bfloat16, but w_scale goes with"),
        (np.int32, None, "w must be .* not int32"),
        (np.int8, (SHORT,), r"w_scale must be \[141, 1\]"),
        (float8, (1, 1), r"w_scale must be \[2, 1\]"),
        (float8, (OUTPUTS,), r"w_scale must be \[2, 1\]"),
    ],
)
def test_bad_weights_are_named(kind, scale, message):
    x, w = random(2, SHORT, dtype=bfloat16), random(OUTPUTS, SHORT, dtype=kind)
    with pytest.raises((TypeError, ValueError), match=message):
        linear(x, w, w_scale=scale and random(*scale))


def test_no_input_features_give_the_bias():
    bias = random(3)
    assert_close(linear(random(2, 5, 0), random(3, 0), bias), np.broadcast_to(bias, (2, 5, 3)))
