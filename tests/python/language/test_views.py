import mmap
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, fenced, random, softmax, topk, type_name, wide
from tilewright import Tensor


def agree(jit, formulas, *arguments):
    for actual, expected in zip(jit(formulas)(tw, *arguments), formulas(np, *arguments), strict=True):
        assert_equal(actual, expected, expected.dtype)


def test_basic_indexing(jit):
    def formulas(m, x):
        picks = (
            x[1],
            x[-1, 2],
            x[1, 2, 3],
            x[..., -2],
            x[:, None, 1],
            x[None, ..., None],
            x[()],
            x[np.int64(2)],
        )
        return (
            *picks,
            x[1:],
            x[:, ::2],
            x[::-1, :, 5:1:-2],
            x[-100:100],
            x[3:1],
            x[:, -3:-1],
            x[1:][::-1][1:],
        )

    agree(jit, formulas, random(4, 5, 19))


def test_transposes_and_reshapes(jit):
    def formulas(m, x):
        turned = x.T, x.mT, m.transpose(x, (1, 2, 0)), x.transpose(2, 0, 1), x.transpose(), x.swapaxes(0, -1)
        shaped = (
            x.reshape(-1),
            x.reshape(6, 20),
            m.reshape(x, (5, -1, 2)),
            x.T.reshape(4, 30),
            x.reshape((120, 1)),
        )
        return (*turned, *shaped, x[:, 1:, ::2].reshape(2, -1).T, m.expand_dims(x, -1), x[:1].squeeze(0))

    agree(jit, formulas, random(4, 5, 6))


def test_joining_and_repeating(jit):
    def formulas(m, a, b):
        joined = (
            m.concatenate([a, b, a[:, :0], a], axis=1),
            m.concatenate((a, a * 2)),
            m.concatenate([a, b], None),
        )
        stacked = m.stack([a, -a]), m.stack([a, a + 1, a], axis=-1)
        return (*joined, *stacked, m.broadcast_to(a[:, :1], (2, 3, 5)), m.repeat(a, 3, axis=1), a.repeat(2))

    agree(jit, formulas, random(3, 19), random(3, 2))


def test_rope_in_both_layouts(jit):
    def formulas(m, x):
        halves = m.concatenate([-x[..., 12:], x[..., :12]], axis=-1)
        return halves + x, m.stack([-x[..., 1::2], x[..., ::2]], axis=-1).reshape(x.shape) + x

    agree(jit, formulas, random(3, 2, 24))


def test_a_static_axis_can_be_unpacked(jit):
    @jit
    def kernel(x):
        a, b = x
        return a - b + len(x) + x.ndim + x.size

    x = random(2, 5, dtype=np.int32)
    assert_equal(kernel(x), x[0] - x[1] + 14)


@pytest.mark.parametrize("rank", range(7))
def test_every_rank(jit, rank):
    x = random(*(3, 2, 1, 4, 2, 5)[:rank], dtype=np.int64)
    agree(jit, lambda m, x: (x + 1, x.T * 2, x.sum(), x.reshape(-1)), x)


def test_views_of_dynamic_axes(jit):
    def formulas(x: Annotated[Tensor, "n 6"], m):
        n = x.shape[0]
        sliced = x[1:], x[:-2], x[::2], x[::-1], x[2:5], x[: n // 2]
        return (*sliced, x.reshape(-1), x.reshape(n, 2, 3), x.reshape(2 * n, 3), m.concatenate([x, x[1:]]))

    kernel = jit(formulas, dynamic="n")
    for n in 0, 1, 2, 3, 8, 131:
        x = random(n, 6)
        for actual, expected in zip(kernel(x, tw), formulas(x, np), strict=True):
            assert_equal(actual, expected)


def test_any_strides(jit):
    @jit(dynamic="m n")
    def kernel(a: Annotated[Tensor, "m n"]):
        return a.sum(axis=1), a + 0

    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    big = random(67, 131, dtype=np.int8).astype(np.float32)
    repeated = np.broadcast_to(a[0], (5, 4)), np.broadcast_to(a[:, :1], (3, 40))
    for view in a, a[:, 1:3], a.T, a[::-1], a[:, ::-1], a[:, 1::4], big.T, big[::-2, ::3], *repeated:
        total, copy = kernel(view)
        assert_equal(total, view.sum(axis=1))
        assert_equal(copy, view)


def test_offsets_have_64_bits(jit):
    memory = np.frombuffer(mmap.mmap(-1, (2 << 30) + 4096, mmap.MAP_PRIVATE), np.int8)
    x = np.lib.stride_tricks.as_strided(memory, (3, 40), (1 << 30, 1))
    x[...] = random(3, 40, dtype=np.int8)
    agree(jit, lambda m, x: (x[::-2], x.sum(axis=0), x.T + 1), x)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16, np.int8], ids=type_name)
def test_nothing_is_touched_beyond_an_array(jit, dtype):
    @jit(dynamic="m n")
    def kernel(x: Annotated[Tensor, "m n"], out: Annotated[Tensor, "m n"]):
        out[...] = x[:, ::-1]
        return x @ x.T, x.T @ x, x.sum(0), tw.softmax(x.astype(tw.float32)), tw.topk(x, 2).indices

    for side in "start", "end":
        for shape in (1, 1), (3, 17), (19, 67):
            x = fenced(random(*shape, dtype=dtype), side)
            out = fenced(np.zeros(shape, dtype), side)
            *results, indices = kernel(x, out)
            w = wide(x)
            for actual, expected in zip(results, (w @ w.T, w.T @ w, w.sum(0), softmax(w)), strict=True):
                assert_close(actual, expected, actual.dtype, tolerance=1e-5)
            assert_equal(indices, topk(x, 2)[1])
            assert_equal(out, x[:, ::-1])


@pytest.mark.parametrize("axes", [(0, 1), (-2, -1), (0, -1)])
def test_the_transpose_that_pytorch_and_numpy_read_differently_is_refused(axes):
    x = random(3, 3)
    with pytest.raises(tw.CompileError, match=r"swaps .* in PyTorch.*write \.T.*test_views\.py"):
        tw.jit(lambda x: x.transpose(*axes)).interpret(x)
    same, swapped = tw.jit(lambda x: (x.transpose(axes), x.transpose(*axes[::-1]))).interpret(x)
    assert_equal(same, x)
    assert_equal(swapped, x.T)
