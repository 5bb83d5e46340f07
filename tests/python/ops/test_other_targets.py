"""Each target has its own forms of a product. The widest is emulated, so any processor tests it."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import assert_close, softmax, wide
from tilewright import _core

# The processor's own target is tested everywhere else. The others of its width differ from it the least.
OTHERS = [
    pytest.param(name, marks=[pytest.mark.long] * name.startswith("avx512"))
    for name in _core.usable_targets()[1:]
]


@pytest.fixture(params=[*OTHERS, "_emulated"])
def on_target(request, monkeypatch):
    """Gives an operator as a new kernel, which compiles for the target."""
    monkeypatch.setenv("TILEWRIGHT_TARGET", request.param)
    return lambda operator, dynamic: tw.jit(operator.__wrapped__, dynamic=dynamic)


def draw(*shape, dtype=ml_dtypes.bfloat16, scale=1):
    return (np.random.default_rng(shape[0]).uniform(-1, 1, shape) * scale).astype(dtype)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.int8, ml_dtypes.float8_e4m3fn])
def test_linear(on_target, dtype):
    linear = on_target(tw.ops.linear, "...")
    w = draw(300, 1100, dtype=dtype, scale=127)
    scale, dense = None, wide(w)
    if dtype == np.int8:
        scale = draw(300, dtype=np.float32)
        dense = dense * scale[:, None]
    elif dtype != ml_dtypes.bfloat16:
        scale = (2.0 ** draw(3, 9, dtype=np.int8, scale=4)).astype(np.float32)
        dense = dense * np.kron(scale, np.ones((128, 128)))[:300, :1100]
    for tokens in (1, 5, 70):
        x = draw(tokens, 1100, dtype=np.int8, scale=127).astype(ml_dtypes.bfloat16)
        x[:, ::32] = 127  # so that quantising it is exact
        assert_close(linear(x, w, w_scale=scale), wide(x) @ dense.T, ml_dtypes.bfloat16)


def test_attention(on_target):
    attention = on_target(tw.ops.attention, "t n")
    k, v = draw(700, 2, 64), draw(700, 2, 48)
    for tokens in (1, 3, 100):
        q = draw(tokens, 8, 64, scale=4)
        logits = np.einsum("thd,shd->hts", wide(q), wide(k).repeat(4, axis=1)) / 8
        visible = np.arange(700) <= np.arange(700 - tokens, 700)[:, None]
        weights = softmax(np.where(visible, logits, -np.inf))
        assert_close(
            attention(q, k, v), np.einsum("hts,shv->thv", weights, wide(v).repeat(4, axis=1)), q.dtype
        )
