"""pad, roll, tril and triu."""

import itertools
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, fenced, random, softmax, type_name, wide
from tilewright import Tensor

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def assert_like_numpy(found, references):
    for actual, expected in zip(found, references, strict=True):
        assert_equal(actual, expected, expected.dtype)


def test_run_time_sizes_widths_and_shifts(jit):
    def formulas(m, x, a, b):
        pads = [m.pad(x, ((0, 1), (a, b)), mode) for mode in MODES]
        return *pads, m.roll(x, a - b, 1), m.roll(x, -1, 0), m.tril(x, a - b), m.triu(x, a - b)

    @jit(dynamic="t n")
    def kernel(x: Annotated[Tensor, "t n"], a: tw.Int, b: tw.Int):
        return formulas(tw, x, a, b)

    for n, a, b, side in itertools.product((1, 2, 19), (0, 1, 45), (0, 18), ("start", "end")):
        x = fenced(random(3, n), side)
        assert_like_numpy(kernel(x, a, b), formulas(np, x, a, b))
    with pytest.raises(ValueError, match="pad: a size cannot be negative"):
        kernel(x, -1, 0)
    with pytest.raises(
        ValueError, match=r"pad: axis 1 of .* is empty, so it can be padded only with a constant"
    ):
        kernel(random(3, 0), 1, 0)


def test_static_widths_fuse_with_what_is_before_and_after():
    def formulas(m, x):
        y = x * x
        pads = [m.pad(y, ((0, 0), (3, 50)), mode) for mode in MODES]
        return (sum(pads) * m.roll(pads[0], 7, 1)).sum(1)

    x, kernel = random(3000, 40), tw.jit(lambda x: formulas(tw, x))
    assert_close(kernel(x), formulas(np, wide(x)))
    assert kernel.source(x).count(".launch(") == 1


@pytest.mark.parametrize("dtype", [bfloat16, np.int8, np.bool_], ids=type_name)
def test_every_form_of_argument(dtype):
    def formulas(m, x):
        return (
            *(
                m.pad(x, width, mode)
                for width in (0, 2, (1, 9), [[1, 0]], ((1,), (0,), (2,)))
                for mode in MODES
            ),
            m.pad(x, 1, constant_values=1),
            m.pad(x, (1, 2), constant_values=(1, 0)),
            m.pad(x, 1, constant_values=((1, 2), (3, 0), (5, 6))),
            m.pad(x[:0], 1),
            m.pad(x[:0], ((0, 0), (1, 1), (0, 0)), "wrap"),
            *(m.roll(x, shift) for shift in (0, 5, -100, (1, 2))),
            m.roll(x, (1, -2), (0, -1)),
            m.roll(x, 1, (1, 2)),
            m.roll(x, (1, 2), 2),
            m.roll(x[:0], 1, 0),
            *(f(y, k) for f in (m.tril, m.triu) for y in (x, x[0, 0]) for k in (-9, -1, 0, 2)),
        )

    x = random(2, 3, 4, dtype=dtype)
    assert_like_numpy(tw.jit(lambda x: formulas(tw, x)).interpret(x), formulas(np, x))


def test_a_shift_a_width_and_a_constant_may_be_data():
    @tw.jit
    def kernel(x, counts):
        padded = tw.pad(x, (counts[0], 5 - counts[0]), constant_values=x.max())
        return tw.roll(x, counts[1]), (padded * tw.arange(padded.shape[0])).sum()

    x = random(21)
    rolled, moment = kernel(x, np.array([2, -4], np.int32))
    assert_equal(rolled, np.roll(x, -4))
    assert_close(moment, np.pad(wide(x), (2, 3), constant_values=x.max()) @ np.arange(26))


def test_a_result_is_a_copy_even_if_nothing_moves():
    @tw.jit
    def kernel(x):
        for y in (tw.pad(x, 0), tw.roll(x, 3, 0), tw.roll(x, 0), tw.roll(x, 1), tw.roll(x, (), ())):
            y[...] = 0
        return x

    assert_equal(kernel.interpret(np.ones(3)), np.ones(3))


@pytest.mark.parametrize(
    "mask", [lambda n: tw.tril(tw.ones((n, n), bool)), lambda n: ~tw.triu(tw.ones((n, n), bool), 1)]
)
def test_a_triangle_as_a_mask_skips_tiles(mask):
    @tw.jit(dynamic="t")
    def attention(q: Annotated[Tensor, "t d"], k: Annotated[Tensor, "t d"], v: Annotated[Tensor, "t d"]):
        return tw.softmax(q @ k.T, where=mask(q.shape[0])) @ v

    q, k, v = random(3, 9, 64) / 4
    scores = np.where(np.tri(9, dtype=bool), wide(q) @ k.T, -np.inf)
    assert_close(attention.interpret(q, k, v), softmax(scores) @ v)
    assert "in_view" in attention.source(q, k, v)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tw.pad(x, (1, 1, 2, 2)), r"pad_width must be a number, one \(before, after\), or one of"),
        (lambda x: tw.pad(x, [(1, 1)] * 3), "for each axis of"),
        (lambda x: tw.pad(x, -1), "a size cannot be negative"),
        (
            lambda x: tw.pad(x, 1, "circular"),
            'one of constant, edge, reflect, symmetric, wrap, not "circular"',
        ),
        (lambda x: tw.pad(x, 1, 0.5), "is it constant_values="),
        (lambda x: tw.pad(x, 1, "edge", constant_values=0), "goes with the mode 'constant'"),
        (lambda x: tw.pad(x, 1, constant_values=x), "a constant must be a scalar"),
        (lambda x: tw.pad(x, 2**62), "too large"),
        (lambda x: tw.roll(x, (1, 2, 3), (0, 1)), "3 shifts for 2 axes"),
        (lambda x: tw.roll(x, 0.5), "a shift must be an integer"),
        (lambda x: tw.tril(x[0, 0]), "tril: it takes a vector, a matrix or a batch"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.jit(function).interpret(random(2, 3))
