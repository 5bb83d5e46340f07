"""Sliding windows, and convolutions and pools that are written with them."""

import random as choices
from typing import Annotated

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw
from support import assert_close, assert_equal, bfloat16, fenced, random, wide
from tilewright import Tensor


def windows(m, x, sizes, axes, step=1, dilation=1):
    if m is tw:
        return tw.sliding_window_view(x, sizes, axes, step=step, dilation=dilation)
    view = sliding_window_view(x, [(size - 1) * dilation + 1 for size in sizes], axes)
    steps = [slice(None, None, step if axis in axes else 1) for axis in range(x.ndim)]
    return view[*steps, *[slice(None, None, dilation)] * len(axes)]


def test_windows_of_run_time_sizes(jit):
    @jit(dynamic="n")
    def kernel(x: Annotated[Tensor, "2 n"], size: tw.Int):
        return windows(tw, x, (size,), (1,), 3, 2).copy()

    for n, size in (1, 1), (5, 3), (7, 3), (8, 3), (100, 11):
        x = fenced(random(2, n), "end")
        assert_equal(kernel(x, size), windows(np, x, (size,), (1,), 3, 2))
    with pytest.raises(ValueError, match="a window of 3 items that are 2 apart is longer than axis 1"):
        kernel(random(2, 4), 3)
    with pytest.raises(ValueError, match="at least one item, not 0"):
        kernel(random(2, 4), 0)


def test_the_arguments_are_numpys():
    forms = [((2, 3),), (2, -1), ((2, 3), (1, 0)), ((2, 2), (1, 1))]
    x = random(4, 5)
    found = tw.jit(lambda x: [tw.sliding_window_view(x, *form).copy() for form in forms]).interpret(x)
    for actual, form in zip(found, forms, strict=True):
        assert_equal(actual, sliding_window_view(x, *form))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: tw.sliding_window_view(x, 2), "give axis="),
        (lambda x: tw.sliding_window_view(x, 2, 2), "axis 2 is out of range"),
        (lambda x: tw.sliding_window_view(x, 2, 0, step=0), "must be from 1"),
        (lambda x: tw.sliding_window_view(x, 2, 0, step=(1, 2)), "step has 2 items for 1 axes"),
        (lambda x: tw.sliding_window_view(x, 6, 1), "longer than axis 1"),
        (lambda x: tw.sliding_window_view(x, 1, (0,) * 5).copy(), "the limit for a result is 6"),
    ],
)
def test_mistakes(body, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.jit(body)(random(4, 5))


def convolution(rng):
    """A formula for either library, and its arguments."""
    rank = rng.choice([1, 2, 2, 3])
    area, taps, g = "dhw"[-rank:], "pqr"[-rank:], rng.choice(["", "", "g"])
    sizes = {"n": rng.choice([1, 2]), "g": 2, "i": rng.choice([1, 3, 20]), "o": rng.choice([1, 7, 40])}
    sizes |= {a: rng.randrange(7, 9 if rank == 3 else 24) for a in area} | {
        t: rng.choice([1, 2, 3]) for t in taps
    }
    image, filters = rng.choice([(f"n{g}i{area}", f"{g}oi{taps}"), (f"n{area}{g}i", f"{taps}{g}io")])
    step, dilation, padding = rng.choice([1, 1, 2, 3]), rng.choice([1, 1, 2]), rng.choice([0, 1, 2])
    axes = tuple(image.index(a) for a in area)

    def formula(m, x, w):
        padded = m.pad(x, [(padding, padding) if a in area else (0, 0) for a in image])
        view = windows(m, padded, [sizes[t] for t in taps], axes, step, dilation)
        return m.maximum(m.einsum(f"{image}{taps},{filters}->{image.replace('i', 'o')}", view, w), -1)

    dtype = rng.choice([np.float32, np.float32, bfloat16])
    return formula, *(
        random(*(sizes[a] for a in each), dtype=dtype, seed=len(each)) for each in (image, filters)
    )


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(s, marks=pytest.mark.long) for s in range(8, 300))]
)
def test_random_convolutions(seed):
    formula, x, w = convolution(choices.Random(seed))
    assert_close(tw.jit(lambda x, w: formula(tw, x, w))(x, w), formula(np, wide(x), wide(w)))


def test_a_convolution_with_its_tail_and_pool_is_one_matmul_whatever_the_strides():
    def formula(m, x, w):
        y = m.einsum("nihwpq,oipq->nohw", windows(m, x, (3, 3), (2, 3)), w)
        return windows(m, m.maximum(y, 0), (2, 2), (2, 3), 2).max(axis=(-2, -1))

    kernel = tw.jit(lambda x, w: formula(tw, x, w))
    x, w = random(2, 24, 30, 30), random(32, 24, 3, 3, seed=1)
    assert "its axes are merged" in kernel.explain(x, w)
    # A small image stays in the cache, where storing it may be as good.
    assert "workspace  0 B" in kernel.explain(random(8, 24, 114, 114), w)
    for filters in w, random(32, 30, 4, 5)[:, :24, :3, :3], np.broadcast_to(w[:1], w.shape), w[::-1]:
        expected = formula(np, wide(x), wide(filters))
        assert_close(kernel(x, filters), expected)
