"""Work and memory grow no faster than the job, by the plan's own counts."""

from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from fuzz.growth import counts, untouched
from support import assert_close, bfloat16, logsumexp, random, softmax, wide
from tilewright import Tensor


@pytest.fixture(params=["portable", "_emulated"])
def target(request, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", request.param)


def growth(kernel, shapes, size):
    """Of work and of memory, when the sizes that are None go from `size` to ten times that."""
    small, large = (
        counts(kernel, *(untouched([axis or n for axis in shape], np.float32) for shape in shapes))
        for n in (size, 10 * size)
    )
    return large[0] / small[0], large[1] / max(small[1], 1)


LINEAR = {
    "sort": tw.sort,
    "argsort": tw.argsort,
    "cumsum": lambda x: x.cumsum(-1),
    "scaled cumsum": lambda x: x.cumsum(0) / x.sum(0),
    "softmax": tw.softmax,
    "centred": lambda x: x - x.mean(),
    "gaps": lambda x: tw.sort(x)[..., 1:] - tw.sort(x)[..., :-1],
    "norm": lambda x: x * tw.rsqrt((x * x).mean(axis=-1, keepdims=True)),
}


@pytest.mark.parametrize("name", LINEAR)
def test_a_pass_over_a_long_axis_is_not_repeated_for_each_block(target, name):
    kernel = tw.jit(lambda x: LINEAR[name](x), dynamic="...")
    for shape in [None], [3, None], [None, 3]:
        assert max(growth(kernel, [shape], 1_000_000)) < 12, shape


def attention(q, k, v):
    return tw.softmax(q @ k.mT) @ v


def attention_with_statistics(q, k, v):
    z = q @ k.mT
    return tw.softmax(z) @ v, tw.logsumexp(z, axis=-1)


def nearest(q: Annotated[Tensor, "n d"], keys: Annotated[Tensor, "d m"]):
    return tw.topk(q @ keys, 10).indices


@pytest.mark.parametrize(
    ("function", "dynamic", "shapes"),
    [
        (nearest, "n m", [[None, 768], [768, None]]),
        (nearest, "n m d", [[None, 768], [768, None]]),
        (lambda a, b: (a @ b).max(axis=0), "...", [[None, 64], [64, None]]),
        (lambda a, b: tw.logsumexp(a @ b, axis=1), "...", [[None, 64], [64, None]]),
        (lambda a, b: abs(a[:, None] - b).argmin(axis=1), "...", [[None], [None]]),
        (attention, "...", [[2, 3, None, 64]] * 3),
        (attention_with_statistics, "...", [[None, 64]] * 3),
    ],
)
def test_all_pairs_are_never_stored(target, function, dynamic, shapes):
    work, memory = growth(tw.jit(function, dynamic=dynamic), shapes, 20_000)
    assert work < 110
    assert memory < 12


def test_attention_is_right_at_any_width_of_the_values():
    kernel = tw.jit(attention_with_statistics, dynamic="...")
    for queries, keys, width in (5, 70, 0), (0, 3, 4), (33, 0, 5), (70, 300, 24), (3, 50, 70_000):
        q, k, v = random(queries, 9), random(keys, 9, seed=1), random(keys, width)
        out, lse = kernel(q, k, v)
        assert_close(out, softmax(wide(q) @ wide(k).T) @ wide(v), tolerance=1e-5)
        assert_close(lse, logsumexp(wide(q) @ wide(k).T, axis=-1))


def test_the_scores_are_made_once_however_wide_the_values_are(target):
    work, _ = growth(tw.jit(attention, dynamic="..."), [[300, None]] * 3, 100_000)
    assert work < 12


def test_gathered_values_of_any_width_may_be_absent():
    kernel = tw.jit(lambda z, v, at: tw.softmax(z) @ tw.take(v, at, axis=0, fill=0), dynamic="...")
    z, v, at = random(50, 4), random(3, 5000, dtype=bfloat16), np.int32([2, -1, 0, -1])
    assert_close(kernel(z, v, at), softmax(z) @ (wide(v)[at] * (at >= 0)[:, None]))


@pytest.mark.parametrize("function", [tw.gelu, lambda x: x + 1, tw.sum, tw.max])
def test_a_long_vector_is_split_among_tasks(target, function):
    bound = tw.jit(lambda x: function(x), dynamic="...")._prepare(untouched([10_000_000], np.float32))
    assert sum(stage.tasks for stage in bound.estimate(bound.plan()).stages) >= 4


@pytest.mark.parametrize(("terms", "is_cut"), [(9, False), (14, True)])
def test_the_search_is_bounded_by_the_products_in_a_group(target, terms, is_cut):
    kernel = tw.jit(lambda x, w: sum([x[:, i:] @ w[i:] for i in range(terms)]))
    x, w = random(512, 16), random(16, 256, seed=1)
    assert ("as large as a group may be" in str(kernel.explain(x, w))) == is_cut
    assert_close(kernel(x, w), sum(wide(x)[:, i:] @ wide(w)[i:] for i in range(terms)))
