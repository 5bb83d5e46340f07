"""Each format against the library that defines it."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from formats.samples import gguf_tensor, random_bytes
from ops.checkpoints import activations, as_seen_by
from support import assert_close, assert_equal, bfloat16, e8m0, float8, random, wide
from tilewright import formats, ops

pytestmark = pytest.mark.filterwarnings("ignore:kernel .* has been specialised")

ROWS, COLUMNS = 45, 1280
# The others differ from one of these only in where their bits lie.
COMPILED = ["Q4_0", "Q5_0", "Q4_K", "Q6_K", "IQ4_XS"]


def check_products(w, meant, kind=np.int8):
    for tokens in (1, 3, 21):
        x = activations(tokens, meant.shape[1], np.float32)
        assert_close(ops.linear(x, w), as_seen_by(x, kind) @ meant.T)


@pytest.mark.parametrize("name", formats.GGUF_TYPES)
def test_gguf_types_decode_as_the_package_does(name):
    data, meant = gguf_tensor(name, 2, 3, 512)
    decode = tw.jit(lambda w: w.dequantize()).interpret
    assert_close(decode(formats.gguf(data, name)), meant, tolerance=2e-7)


@pytest.mark.parametrize(
    "name", [x if x in COMPILED else pytest.param(x, marks=pytest.mark.long) for x in formats.GGUF_TYPES]
)
def test_gguf_products(name):
    data, meant = gguf_tensor(name, ROWS, COLUMNS if "K" in name or "XS" in name else COLUMNS - 160)
    check_products(formats.gguf(data, name), meant)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_float_activations_stay_as_they_are_on_request(dtype):
    data, meant = gguf_tensor("Q4_1", ROWS, COLUMNS - 32)
    for tokens in (1, 7, 21):
        x = random(tokens, COLUMNS - 32, dtype=dtype)
        y = ops.linear(x, formats.gguf(data, "Q4_1"), quantize_activations=False)
        assert_close(y, wide(x) @ meant.T, dtype)


def test_mxfp4_is_transformers():
    torch = pytest.importorskip("torch")
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = (
        torch.tensor(random_bytes(2, ROWS, 9, 16)),
        torch.tensor(random_bytes(2, ROWS, 9) % 5 + 120),
    )
    meant = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT.numpy()
    assert_equal(formats.mxfp4(blocks, scales).dequantize().numpy(), meant)
    check_products(formats.mxfp4(blocks[1].flatten(1).numpy(), scales[1].numpy().view(e8m0)), wide(meant[1]))


def compressed(preset, weight):
    """The tensors of a checkpoint, and their values by `compressed-tensors`."""
    torch = pytest.importorskip("torch")
    from compressed_tensors.compressors.nvfp4.base import NVFP4PackedCompressor
    from compressed_tensors.compressors.pack_quantized.base import PackedQuantizationCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme(preset, ["Linear"])
    groups = (len(weight), weight.shape[1] // scheme.weights.group_size)
    state = {"weight": torch.tensor(weight), "weight_scale": torch.tensor(np.exp(random(*groups) / 4) / 3)}
    compressor = PackedQuantizationCompressor
    if preset == "NVFP4A16":
        compressor, state["weight_global_scale"] = NVFP4PackedCompressor, torch.tensor([4.0])
    if not scheme.weights.symmetric:
        state["weight_zero_point"] = torch.tensor(random(*groups, dtype=np.int8) % 16 - 8)
    stored = compressor.compress(state, scheme)
    return stored, wide(compressor.decompress(dict(stored), scheme)["weight"].float())


@pytest.mark.parametrize("preset", ["W4A16", "W4A16_ASYM"])
def test_int4_is_compressed_tensors(preset):
    stored, meant = compressed(preset, random(ROWS, COLUMNS))
    names = "weight_packed", "weight_scale", "weight_zero_point"
    w = formats.int4(*(stored[name].numpy() for name in names if name in stored))
    assert_equal(w.dequantize(), meant)
    check_products(w, meant)


def test_nvfp4_is_compressed_tensors_and_modelopt_multiplies():
    import torch

    stored, meant = compressed("NVFP4A16", random(ROWS, COLUMNS - 16) / 4)
    codes, scales = stored["weight_packed"].numpy(), stored["weight_scale"].view(torch.uint8).numpy()
    w = formats.nvfp4(codes, scales.view(float8), stored["weight_global_scale"].numpy())
    assert_equal(w.dequantize(), meant)
    assert_equal(formats.nvfp4(codes, scales, 0.25, multiplies=True).dequantize(), meant)
    check_products(w, meant)


@pytest.mark.parametrize(
    ("block", "dtype", "scale_type"),
    [
        ((128, 128), float8, np.float32),
        ((32, 32), float8, e8m0),
        ((1, 32), float8, e8m0),
        ((1, 1024), ml_dtypes.float8_e5m2, bfloat16),
        ((256, 1024), float8, np.float32),
    ],
)
def test_fp8_in_blocks_of_any_shape(block, dtype, scale_type):
    values = (8 * random(150, 608)).astype(dtype)
    scales = (2.0 ** (random(-(-150 // block[0]), -(-608 // block[1]), dtype=np.int8) % 5)).astype(scale_type)
    meant = wide(values) * np.kron(wide(scales), np.ones(block))[:150, :608]
    check_products(formats.fp8(values, scales.squeeze()), meant, float8)


def test_experts_in_two_formats():
    (first, gate_up), (second, down) = gguf_tensor("Q4_0", 4, 128, 96), gguf_tensor("Q5_0", 4, 96, 64)
    weights = formats.gguf(first, "Q4_0"), formats.gguf(second, "Q5_0")
    for tokens in (1, 30):
        x, gates = activations(tokens, 96, np.float32), random(tokens, 2)
        ids = np.argsort(random(tokens, 4), axis=1)[:, :2]
        expected = np.zeros(x.shape)
        for (t, j), e in np.ndenumerate(ids):
            gate, up = np.split(gate_up[e] @ as_seen_by(x[t], np.int8), 2)
            expected[t] += gates[t, j] * (down[e] @ as_seen_by(gate / (1 + np.exp(-gate)) * up, np.int8))
        assert_close(ops.moe(x, *weights, ids, gates), expected, tolerance=1e-3)  # a tie may round either way
    assert ops.moe.source(x, *weights, ids, gates).count("tl::decoded_integers") == 2


def test_take_decodes_only_its_rows():
    data, meant = gguf_tensor("IQ4_XS", 4000, 256)
    w, rows = formats.gguf(data, "IQ4_XS"), np.int32([[3999, 0], [7, 7]])
    assert_close(w.take(rows), meant[rows], tolerance=2e-7)
    passes = dict(tw.jit(lambda w, rows: w.take(rows))._prepare(w, rows).passes())
    assert "< 4000" not in passes["inline_maps"]
    with pytest.raises(IndexError, match="index 4000"):
        w.take(np.int32([4000]))


def test_take_assumes_nothing_of_a_format_of_your_own():
    rng = np.random.default_rng(0)
    codes, table = rng.integers(0, 16, (16, 16), np.uint8), rng.normal(size=(16, 4)).astype(np.float32)
    scales, rows = table[:, 0].copy(), np.arange(16)[::-1].copy()
    for w, meant in (
        (formats.Weight(lambda c, t: t[c].reshape(16, 64), codes, table), table[codes].reshape(16, 64)),
        (formats.Weight(lambda c: c.T * 0.5, codes), codes.T * 0.5),
        (formats.Weight(lambda c, s: c * s[:, None], codes, scales), codes * scales[:, None]),
    ):
        assert_close(w.take(rows), meant[rows], tolerance=2e-7)


@pytest.mark.parametrize("shape", [(8, 32), (3, 8, 32), (8, 8, 32)])
@pytest.mark.parametrize(("make", "dtype"), [(formats.int8, tw.int8), (formats.fp8, float8)])
def test_a_constructor_takes_what_quantize_gives(make, dtype, shape):
    floats = random(*shape)
    values, scales = ops.quantize.interpret(floats, dtype)
    meant = wide(values) * scales[..., None]
    assert_close(tw.jit(lambda w: w.dequantize()).interpret(make(values, scales)), meant)
    assert_close(tw.jit(lambda x: make(*ops.quantize(x, dtype)).dequantize()).interpret(floats), meant)


BYTES, FLOATS = np.zeros((8, 32), np.uint8), np.ones((8, 2), np.float32)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: formats.gguf(BYTES, "IQ2_XXS"), "IQ2_XXS is not implemented"),
        (lambda: formats.gguf(BYTES, "Q4_0"), "blocks of 18 bytes, but data has 32"),
        (lambda: formats.gguf(BYTES[0], "Q4_0"), "data must be a matrix"),
        (lambda: formats.mxfp4(BYTES, FLOATS), "scales must be uint8 or float8_e8m0fnu, not float32"),
        (lambda: formats.mxfp4(BYTES, BYTES[:, :3]), r"scales must be \[8, 2\]"),
        (lambda: formats.nvfp4(BYTES, BYTES[:, :4], FLOATS), r"global_scale must be \[8, 1\]"),
        (lambda: formats.int4(BYTES, FLOATS), "words must be int32, not uint8"),
        (lambda: formats.int4(BYTES.view(np.int32), FLOATS[:4]), "scales must be .*equal groups"),
        (lambda: formats.int4(BYTES.view(np.int32), FLOATS, BYTES[:, :2]), "zero_points must be int8"),
        (lambda: formats.fp8(BYTES.view(float8), np.ones((5, 2), np.float32)), "scales must be"),
        (lambda: formats.int8(FLOATS, FLOATS), r"not float32: to quantise them, call .*ops\.quantize"),
        (lambda: formats.Weight(BYTES), "starts with the function"),
        (
            lambda: ops.linear(random(1, 32), formats.mxfp4(BYTES, BYTES[:, :2])),
            "x has 32 features, but w has 64",
        ),
        (
            lambda: ops.linear(random(1, 64), formats.mxfp4(BYTES, BYTES[:, :2]), w_scale=FLOATS),
            "its own scales",
        ),
        (lambda: ops.linear(random(1, 64), [BYTES]), "must be a tensor or a Weight, not list"),
    ],
)
def test_bad_weights_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def wants_a_tensor(x, w: tw.Tensor):
    return x @ w.T


@pytest.mark.parametrize("function", [lambda x, w: x @ w.T, lambda x, w: x @ w, wants_a_tensor])
def test_a_weight_in_place_of_a_tensor_says_how_to_use_it(function):
    with pytest.raises((AttributeError, TypeError, tw.CompileError), match=r"linear\(x, w\).*dequantize"):
        tw.jit(function)(random(1, 64), formats.mxfp4(BYTES, BYTES[:, :2]))
