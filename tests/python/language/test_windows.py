"""Sliding windows, and convolutions and pools that are written with them."""

import random as choices
import re
from typing import Annotated

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw
from fuzz.schedules import use_random_schedules
from support import assert_close, assert_equal, bfloat16, fenced, random, wide
from tilewright import Tensor, _core

MERGING_FORMS = ["merge_left", "merge_right", "shifted"]


def windows(m, x, sizes, axes, step=1, dilation=1):
    if m is tw:
        return tw.sliding_window_view(x, sizes, axes, step=step, dilation=dilation)
    view = sliding_window_view(x, [(size - 1) * dilation + 1 for size in sizes], axes)
    steps = [slice(None, None, step if axis in axes else 1) for axis in range(x.ndim)]
    return view[*steps, *[slice(None, None, dilation)] * len(axes)]


def tile_ir(kernel, *args):
    return dict(kernel._prepare(*args).passes())["tile_and_fuse"]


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
    "seed", [s if s < 6 or s == 130 else pytest.param(s, marks=pytest.mark.long) for s in range(300)]
)
def test_random_convolutions(seed):
    formula, x, w = convolution(choices.Random(seed))
    assert_close(tw.jit(lambda x, w: formula(tw, x, w))(x, w), formula(np, wide(x), wide(w)))


@pytest.mark.parametrize(
    "seed", [*range(100, 106), *(pytest.param(s, marks=pytest.mark.long) for s in range(106, 300))]
)
def test_random_convolutions_under_random_schedules(seed):
    formula, x, w = convolution(choices.Random(seed))
    kernel = tw.jit(lambda x, w: formula(tw, x, w))
    assert use_random_schedules(kernel._prepare(x, w), seed, MERGING_FORMS, attempts=40)
    assert_close(kernel(fenced(x, "end"), fenced(w, "end")), formula(np, wide(x), wide(w)))


def convolved(m, x, w, padding=1, step=1):
    padded = m.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return m.einsum("nihwpq,oipq->nohw", windows(m, padded, w.shape[2:], (2, 3), step), w)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
@pytest.mark.parametrize("form", MERGING_FORMS)
def test_each_form_of_convolution(form, dtype):
    x, w = random(2, 70, 9, 53, dtype=dtype), random(41, 70, 3, 3, dtype=dtype, seed=1)
    if form == "shifted" and dtype is bfloat16:  # no processor multiplies these in pairs
        x, w = x.astype(np.float16), w.astype(np.float16)
    kernel = tw.jit(lambda x, w: convolved(tw, x, w))
    bound = kernel._prepare(x, w)
    settings = {
        proposal.key: _core.Setting([64] * len(proposal.present.blocks), [0], [], [form], -1, 4)
        for proposal in bound.propose({})
        if proposal.present.forms
    }
    bound.program.set_tunings([({}, settings)])
    assert [group.tuned for group in bound.plan().groups if group.key in settings] == [True]
    assert_close(kernel(fenced(x, "end"), fenced(w, "end")), convolved(np, wide(x), wide(w)))


def test_images_between_convolutions_have_their_channels_last():
    def formula(m, x, first, second, third):
        y = m.maximum(convolved(m, x, first), 0)
        return convolved(m, m.maximum(convolved(m, y, second, 0) + y, 0), third, 1, 2)

    filters = [random(*shape, seed=1) for shape in [(48, 5, 3, 3), (48, 48, 1, 1), (33, 48, 3, 3)]]
    x, kernel = random(1, 5, 30, 23), tw.jit(lambda x, a, b, c: formula(tw, x, a, b, c))
    assert_close(kernel(x, *filters), formula(np, wide(x), *map(wide, filters)))
    large = np.empty((1, 5, 200, 200), np.float32)
    stored = re.findall(r"float32\[1, 48, \d+, \d+\](.*) = alloc", tile_ir(kernel, large, *filters))
    assert stored
    assert all(re.fullmatch(r" strides \[\d+, 1, \d+, 48\]", strides) for strides in stored)


def test_two_convolutions_in_one_task():
    def formula(m, x, first, second):
        return convolved(m, convolved(m, x, first, 0), second, 0)

    arguments = random(1, 3, 10, 10), random(32, 3, 3, 3, seed=1), random(32, 32, 3, 3, seed=2)
    kernel = tw.jit(lambda x, a, b: formula(tw, x, a, b))
    assert_close(kernel(*arguments), formula(np, *map(wide, arguments)))


def test_padding_along_three_axes_is_one_copy():
    widths, fills = [(1, 2), (0, 3), (2, 1)], [(1, 2), (3, 4), (5, 6)]
    kernel = tw.jit(lambda x: tw.pad(x * 2, widths, constant_values=fills))
    x = random(5, 6, 37)
    assert_equal(kernel(fenced(x, "start")), np.pad(x * 2, widths, constant_values=fills))
    assert tile_ir(kernel, x).count("= concat") == 1


def test_a_convolution_with_its_tail_and_pool_is_one_matmul_whatever_the_strides():
    def formula(m, x, w):
        y = m.einsum("nihwpq,oipq->nohw", windows(m, x, (3, 3), (2, 3)), w)
        return windows(m, m.maximum(y, 0), (2, 2), (2, 3), 2).max(axis=(-2, -1))

    kernel = tw.jit(lambda x, w: formula(tw, x, w))
    x, w = random(2, 24, 30, 30), random(32, 24, 3, 3, seed=1)
    assert re.search("its axes are merged|windows fill the lanes", kernel.explain(x, w))
    # A small image stays in the cache, where storing it may be as good.
    assert "workspace  0 B" in kernel.explain(random(8, 24, 114, 114), w)
    for filters in w, random(32, 30, 4, 5)[:, :24, :3, :3], np.broadcast_to(w[:1], w.shape), w[::-1]:
        expected = formula(np, wide(x), wide(filters))
        assert_close(kernel(x, filters), expected)
