"""Tiles that a mask excludes are skipped, however it is written, and no other tile is."""

import random as choices
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_close, logsumexp, random, softmax, wide
from tilewright import Tensor

Queries, Keys = Annotated[Tensor, "h t d"], Annotated[Tensor, "h s d"]
HEADS, QUERIES, KEYS = 2, 70, 3000
FAR = 2048  # no mask below keeps a key from here on, and no tile with a kept key reaches it

DATA = {
    "lengths": np.array([5, 300]),
    "segments": np.arange(KEYS) // 45,
    "blocks": (np.arange(24) % 3 == 0) & (np.arange(24) < np.array([[4], [0], [7]])),
    "pairs": (random(QUERIES, KEYS) > 0) & (np.arange(KEYS) < 500),
}

# Each is of the head, the query's position, the key's, and the data, in either library.
MASKS = {
    "distance": lambda h, i, j, d: abs(i - j) < 19,
    "squared distance": lambda h, i, j, d: (i - j) * (i - j) <= 400,
    "chunks": lambda h, i, j, d: i // 24 == j // 24,
    "shifted chunks": lambda h, i, j, d: i >> 4 == j >> 4,
    "sinks or a window": lambda h, i, j, d: (j <= i) & ((j < 4) | (i - j < 9)),
    "negated": lambda h, i, j, d: ~(j > i + 100 * h),
    "lengths": lambda h, i, j, d: j < d["lengths"][h],
    "segments": lambda h, i, j, d: d["segments"][i] == d["segments"][j],
    "table of blocks": lambda h, i, j, d: d["blocks"][i // 32, j // 128],
    "a table or a window": lambda h, i, j, d: d["blocks"][i // 32, j // 128] | (abs(i - j) < 9),
    "table of pairs": lambda h, i, j, d: d["pairs"],
}

# The scores that a softmax is given, and its `where`.
SPELLINGS = {
    "where=": lambda z, keep: (z * 0.25, keep),
    "a choice": lambda z, keep: (tw.where(keep, z * 0.25, -tw.inf), None),
    "a scale after a choice": lambda z, keep: (tw.where(~keep, -tw.inf, z) / 4, None),
    "an added term": lambda z, keep: (z * 0.25 + tw.where(keep, 0, -tw.inf), None),
    "a subtracted term": lambda z, keep: (z * 0.25 - tw.where(keep, 0, tw.inf), None),
    "a logarithm": lambda z, keep: (tw.log(keep.astype(tw.float32)) + z * 0.25, None),
}


def positions(library, q, k):
    h, t, s = library.arange(q.shape[0]), library.arange(q.shape[1]), library.arange(k.shape[1])
    return h[:, None, None], t[:, None], s


def attention(q: Queries, k: Keys, v: Keys, data, mask, spelling=SPELLINGS["where="]):
    z, where = spelling(q @ k.mT, mask(*positions(tw, q, k), data))
    return tw.softmax(z, where=where) @ v


def reference(q, k, v, data, mask):
    z = np.where(mask(*positions(np, q, k), data), wide(q) @ wide(k).mT * 0.25, -np.inf)
    return softmax(z) @ wide(v)


def operands(queries=QUERIES, keys=KEYS):
    return [random(HEADS, n, 16, seed=i) for i, n in enumerate((queries, keys, keys))]


def assert_skips(mask, spelling):
    q, k, v = operands()
    expected = reference(q, k, v, DATA, mask)
    v[:, FAR:] = np.nan  # a tile that is multiplied gives 0 * NaN
    assert_close(tw.jit(attention, tiles={"s": 128})(q, k, v, DATA, mask, spelling), expected)


@pytest.mark.parametrize("mask", MASKS)
def test_each_kind_of_mask_skips_tiles(mask):
    assert_skips(MASKS[mask], SPELLINGS["where="])


@pytest.mark.parametrize("spelling", list(SPELLINGS)[1:])
def test_each_spelling_skips_tiles(spelling):
    assert_skips(MASKS["distance"], SPELLINGS[spelling])


def test_a_score_to_which_a_mask_adds_minus_infinity_is_absent(jit):
    @jit
    def kernel(z, bias):
        return tw.softmax(z + bias), tw.logsumexp(bias + z, axis=-1)

    z, bias = random(4, 300), random(4, 300, seed=1)
    bias[:, 100:], bias[3] = -np.inf, -np.inf
    kept = wide(z) + bias
    z[0, 150], z[1, 299], z[3, 0] = np.nan, np.inf, np.nan
    out, lse = kernel(z, bias)
    assert_close(out, softmax(kept))
    assert_close(lse, logsumexp(kept, axis=-1))


def test_an_added_tensor_skips_the_tiles_in_which_it_is_minus_infinity():
    @tw.jit(tiles={"s": 128})
    def kernel(q: Queries, k: Keys, v: Keys, bias):
        return tw.softmax(q @ k.mT * 0.25 + bias) @ v

    q, k, v = operands()
    expected = reference(q, k, v, DATA, MASKS["table of pairs"])
    v[:, FAR:] = np.nan
    assert_close(kernel(q, k, v, np.where(DATA["pairs"], 0, -np.inf).astype(np.float32)), expected)


def test_a_scale_that_is_not_positive_excludes_nothing():
    @tw.jit(tiles={"s": 128})
    def kernel(q: Queries, k: Keys, scale: tw.Float):
        _, i, j = positions(tw, q, k)
        return (tw.where(j <= i, q @ k.mT, -tw.inf) * scale).max(axis=-1)

    q, k, _ = operands()
    assert (kernel(q, k, -1.0) == np.inf).all()
    assert np.isnan(kernel(q, k, 0.0)).all()
    assert np.isfinite(kernel(q, k, 2.0)).all()


def test_bounds_at_the_ends_of_the_integers_lose_no_tile():
    @tw.jit(dynamic="t s")
    def kernel(q: Queries, k: Keys, v: Keys, width: tw.Int, ids: Annotated[Tensor, "s"]):
        _, i, j = positions(tw, q, k)
        return tw.softmax(q @ k.mT * 0.25, where=(abs(i - j) < width) & (ids[i] - ids <= 0)) @ v

    q, k, v = operands(40, 700)
    low, high = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    for width, ids in (
        (high, np.arange(700)),
        (low, np.arange(700)),
        (500, np.where(np.arange(700) < 300, high, low)),  # their differences wrap
        (500, np.where(np.arange(700) < 300, low, high)),
    ):
        expected = reference(q, k, v, ids, lambda h, i, j, d, w=width: (abs(i - j) < w) & (d[i] - d <= 0))
        assert_close(kernel(q, k, v, width, ids), expected)


def test_a_table_that_is_too_small_is_an_error():
    kernel = tw.jit(attention, dynamic="t s")
    data, mask = {"blocks": DATA["blocks"]}, MASKS["table of blocks"]
    assert kernel(*operands(0, 0), data, mask).shape == (HEADS, 0, 16)
    with pytest.raises(IndexError):
        kernel(*operands(97, 100), data, mask)


def random_integer(rng, depth):
    """Source over `h`, `i`, `j` and `d`."""
    if depth == 0:
        return rng.choice(["i", "j", "j", "i - j", "j + 9 * h", "d[i]", "d[j]", "d[j // 50]", "d[h]"])
    a, b, n = random_integer(rng, depth - 1), random_integer(rng, 0), rng.choice([3, 16, 50, 64, -7])
    return rng.choice(
        [
            *(f"({a}) {operator} {n}" for operator in ("//", "//", "%", "*", "+", "&")),
            *(f"({a}) {operator} ({b})" for operator in ("+", "-", "*", "^")),
            *(f"x.{function}({a}, {b})" for function in ("minimum", "maximum")),
            f"abs({a})",
            f"x.where({b} < 90, {a}, {n})",
        ]
    )


def random_condition(rng, depth):
    if depth == 0:
        right = rng.choice([random_integer(rng, rng.randrange(2)), str(rng.randrange(-20, 200))])
        return (
            f"({random_integer(rng, rng.randrange(3))}) {rng.choice(['<', '<=', '==', '>', '!='])} ({right})"
        )
    a, b = random_condition(rng, depth - 1), random_condition(rng, 0)
    return rng.choice([f"({a}) & ({b})", f"({a}) & ({b})", f"({a}) | ({b})", f"~({a})", f"({a}) ^ ({b})"])


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(s, marks=pytest.mark.long) for s in range(6, 400))]
)
def test_random_masks(seed):
    rng = choices.Random(seed)
    source = f"lambda h, i, j, d: {random_condition(rng, rng.randrange(3))}"
    ours, numpys = (eval(source, {"x": library}) for library in (tw, np))
    tiles = rng.choice([None, {"t": 12, "s": 16}, {"t": 48, "s": 64}])
    kernel = tw.jit(attention, dynamic=rng.choice(["", "t s"]), tiles=tiles)
    q, k, v = operands(rng.randrange(1, 200), rng.randrange(200, 600))
    steps = np.random.default_rng(seed).random(600)
    for data in np.cumsum(steps < 0.02), (steps * 300).astype(np.int64) - 100:
        assert_close(kernel(q, k, v, data, ours), reference(q, k, v, data, numpys))


def test_explain_names_the_condition_and_tiles_follow_a_window():
    def work(width):
        arguments = *operands(4096, 4096), {}, lambda h, i, j, d: abs(i - j) < width
        text = tw.jit(attention).explain(*arguments)
        assert "skips      tiles in which nothing has" in text
        return text

    assert work(16) != work(1024)
