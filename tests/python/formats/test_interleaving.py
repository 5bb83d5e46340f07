"""Interleaved weights give what the stored ones do."""

import numpy as np
import pytest

import tilewright as tw
from formats.samples import E2M1, gguf_tensor, nibbles, random_bytes
from ops.checkpoints import activations, as_seen_by
from support import assert_close, assert_equal, bfloat16, fenced, float8, random, wide
from tilewright import formats, ops
from tilewright.formats import Interleaved

pytestmark = pytest.mark.filterwarnings("ignore:kernel .* has been specialised")


def interleaved(w):
    """With each part against a page that may not be read."""
    parts = (
        part._replace(words=fenced(part.words, "end")) if isinstance(part, Interleaved) else part
        for part in w.interleave().parts
    )
    return formats.Weight(w.decode, *parts)


def moved(w):
    return [isinstance(part, Interleaved) for part in w.parts]


def check_products(w, meant):
    for tokens in (1, 3, 21):
        x = activations(tokens, meant.shape[1], np.float32)
        assert_close(ops.linear(x, w), as_seen_by(x, np.int8) @ meant.T)
    assert f"true, {tw._core.vector_bytes()}}}" in ops.linear.source(x, w)  # they are read where they lie


@pytest.mark.parametrize(
    "name",
    [x if x in ("Q5_0", "Q6_K") else pytest.param(x, marks=pytest.mark.long) for x in formats.GGUF_TYPES],
)
def test_gguf_products(name):
    data, meant = gguf_tensor(name, 48, 1536)
    before = data.copy()
    w = interleaved(formats.gguf(data, name))
    assert w.parts[0].words.nbytes == data.nbytes
    assert_equal(data, before)
    check_products(w, meant)


@pytest.mark.parametrize(("blocks", "both"), [(36, True), (35, False)])
def test_scales_are_interleaved_if_they_fill_words(blocks, both):
    codes, scales = random_bytes(32, 16 * blocks), random_bytes(32, blocks) % 5 + 120
    w = interleaved(formats.mxfp4(codes, scales))
    assert moved(w) == [True, both]
    check_products(w, np.array(E2M1)[nibbles(codes)] * (2.0 ** (wide(scales) - 127)).repeat(32, axis=1))


def test_any_rows_of_it_can_be_multiplied():
    data, meant = gguf_tensor("Q4_0", 64, 128)
    w, rows, x = interleaved(formats.gguf(data, "Q4_0")), np.arange(64)[::-1].copy(), random(2, 128)
    rows[1:3] = rows[2:0:-1]

    @tw.jit
    def products(x, w, rows):
        return x @ w.dequantize()[3:50].T, x @ w.dequantize()[rows].T

    for run in (products, products.interpret):
        for y, part in zip(run(x, w, rows), (meant[3:50], meant[rows]), strict=True):
            assert_close(y, wide(x) @ part.T)


def test_a_tall_matrix_gets_spare_rows_that_never_show():
    data, meant = gguf_tensor("Q4_0", 4099, 64)
    w = interleaved(formats.gguf(data, "Q4_0"))
    check_products(w, meant)
    assert_close(w.take(np.array([4098, 0])), meant[[4098, 0]], tolerance=2e-7)
    with pytest.raises(IndexError, match="index 4099 "):
        w.take(np.array([4099]))


@pytest.mark.parametrize(("name", "depth"), [("Q6_K", 512), ("MXFP4", 128)])
def test_a_row_of_one_turn_is_decoded_whole(name, depth):
    w = formats.gguf(gguf_tensor(name, 16, depth)[0], name).interleave()
    report = ops.linear.explain(activations(1, depth, np.float32), w)
    assert report.count("  matmul ") == report.count("-bit codes") > 0


def test_it_serves_a_target_with_other_vectors(monkeypatch):
    data, meant = gguf_tensor("Q4_0", 32, 128)
    w, x = interleaved(formats.gguf(data, "Q4_0")), activations(1, 128, np.float32)
    monkeypatch.setenv("TILEWRIGHT_TARGET", "portable")
    assert_close(tw.jit(lambda x, w: ops.linear(x, w))(x, w), as_seen_by(x, np.int8) @ meant.T)


def test_take_and_dequantize():
    torch = pytest.importorskip("torch")
    data, meant = gguf_tensor("Q4_1", 2, 32, 64)
    stack, w = (formats.gguf(torch.tensor(x), "Q4_1").interleave() for x in (data, data[1]))
    assert moved(stack) == moved(w) == [True, False]
    assert_close(stack.dequantize().numpy(), meant, tolerance=2e-7)
    assert_close(stack.take(torch.tensor([1])).numpy(), meant[[1]], tolerance=2e-7)
    assert_close(w.take(torch.tensor([31, 0, 17])).numpy(), meant[1, [31, 0, 17]], tolerance=2e-7)
    for row in (32, -1):
        with pytest.raises(IndexError, match=f"index {row} "):
            w.take(torch.tensor([row]))


def test_a_strided_part_is_interleaved_too():
    data, meant = gguf_tensor("Q4_0", 32, 128)
    w = formats.gguf(np.asfortranarray(data)[:16], "Q4_0").interleave().interleave()
    assert moved(w) == [True, False]
    assert_close(tw.jit(lambda w: w.dequantize()).interpret(w), meant[:16], tolerance=2e-7)


def test_scales_in_any_layout():
    words, scales = random_bytes(32, 128).view(np.int32), random(32, 17, dtype=np.float16)
    for each in (
        np.broadcast_to(scales[:1, :1], (32, 8)),
        scales[:, 1::2],
        scales.ravel()[1:257].reshape(32, 8),
    ):
        w = formats.int4(words, each)
        assert moved(w.interleave())[:2] == [True, True]
        assert_equal(w.interleave().dequantize(), w.dequantize())
    with pytest.raises(tw.CompileError, match="outside the kernel"):
        tw.jit(lambda w: w.interleave().dequantize())(w)


def test_what_would_not_gain_stays_as_it_is():
    words, scales = random_bytes(32, 512).view(np.int32), random(32, 2, dtype=bfloat16)
    assert moved(formats.int4(words, scales).interleave())[:2] == [True, False]
    for w in (
        formats.int4(words[:27], scales[:27]),
        formats.gguf(random_bytes(32, 54), "Q4_0"),
        formats.fp8(random_bytes(32, 64).view(float8), random(32, 2)),
        formats.Weight(lambda codes: codes.T * 0.5, random_bytes(64, 32)),
    ):
        assert w.interleave() is w
