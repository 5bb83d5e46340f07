import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, f32, float8, random, wide
from tilewright import ops
from tilewright.bench.workloads import reference


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_norms(run, dtype):
    x, weight, bias = random(3, 5, 37, dtype=dtype), random(37, dtype=dtype), random(37, seed=1)
    assert_close(run(ops.rms_norm, x, weight, eps=0.1), reference.rms_norm(x, weight, 0.1), dtype)
    assert_close(run(ops.layer_norm, x, weight, bias), reference.layer_norm(x, weight, bias), dtype)


def test_layer_norm_survives_a_large_mean(run):
    x, weight = random(3, 5, 37) + 1000, random(37)
    assert_close(run(ops.layer_norm, x, weight), reference.layer_norm(x, weight, 0), tolerance=1e-3)


@pytest.mark.parametrize(("layout", "shape"), [("interleaved", (4, 64)), ("half", (4, 3, 75))])
def test_rope_keeps_float32_accuracy_at_distant_positions(run, layout, shape):
    x, positions = random(*shape), np.array([0, 1, 131071, 163839], np.int32)
    frequencies = 1e4 ** -(np.arange(32) / 32)
    turned = run(ops.rope, x, positions, frequencies, layout=layout)
    assert_close(turned, reference.rope(x, positions, frequencies, layout))


def test_yarn_gives_deepseeks_frequencies_and_scale(run):
    plain, ramp = 1e4 ** -(np.arange(32) / 32), np.clip((np.arange(32) - 10) / 13, 0, 1)
    np.testing.assert_allclose(run(ops.rope_frequencies, 64), plain, rtol=1e-13)
    stretched = run(ops.rope_frequencies, 64, factor=40)
    np.testing.assert_allclose(stretched, plain * (1 - ramp + ramp / 40), rtol=1e-13)
    assert ops.yarn_softmax_scale(192, 40) == pytest.approx(0.1352337789, abs=1e-10)
    assert ops.yarn_softmax_scale(64) == 0.125


@pytest.mark.parametrize("size", [1, 128])
def test_hadamard_is_sylvesters_matrix(run, size):
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron([[1, 1], [1, -1]], matrix) / np.sqrt(2)
    x = random(3, size)
    assert_close(run(ops.hadamard, x), wide(x) @ matrix)


def test_int8_rounds_to_nearest_and_keeps_a_row_of_zeros(run):
    x = random(6, 37) * f32(0, 1e-20, 1, 3, 1e4, 1e30)[:, None]
    values, scales = run(ops.quantize, x, tw.int8)
    assert values.dtype == np.int8
    np.testing.assert_allclose(scales, [1, *np.abs(x[1:]).max(axis=1) / 127], rtol=1e-6)
    assert np.abs(values - wide(x) / scales[:, None]).max() < 0.5001


def test_fp8_scales_are_the_least_powers_of_two_that_fit(run):
    largest = f32(0, 1e-5, 447, 448, np.nextafter(np.float32(448), np.float32(449)), 896, 1e30)
    x = np.linspace(-1, 0.5, 37, dtype=np.float32) * largest[:, None]
    values, scales = run(ops.quantize, x, tw.float8_e4m3fn)
    assert_equal(scales, 2 ** np.ceil(np.log2(np.maximum(wide(largest), 1e-4) / 448)), np.float32)
    assert_equal(values, (x / scales[:, None]).astype(float8), float8)


def test_pieces_fuse_into_a_users_kernel(jit):
    @jit
    def kernel(x, weight):
        frequencies = tw.ops.rope_frequencies(8, 100.0)
        return tw.ops.rope(tw.ops.rms_norm(x, weight), tw.arange(5), frequencies, layout="half")

    x, weight = random(5, 8), random(8)
    expected = reference.rope(reference.rms_norm(x, weight), np.arange(5), 0.1 ** (np.arange(4) / 2), "half")
    assert_close(kernel(x, weight), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.hadamard(random(2, 24)), "power of two of channels, not 24"),
        (lambda: ops.quantize(random(2, 4), tw.int16), "int8 or float8_e4m3fn, not int16"),
        (lambda: ops.rms_norm(random(2, 4, dtype=np.int8), random(4)), "x must be .* not int8"),
        (lambda: ops.rope(random(2, 4), np.arange(2), random(2), layout="neox"), "not 'neox'"),
        (lambda: ops.rope(random(2, 4), np.arange(2), random(3), layout="half"), "at least 6"),
        (lambda: ops.rope(random(2, 4), np.arange(3), random(2), layout="half"), "positions"),
        (lambda: ops.rope_frequencies(7), "even and positive, not 7"),
        (lambda: ops.rope_frequencies(8, factor=0), "factor"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
