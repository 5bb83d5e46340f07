"""Drawn inputs are fresh, like the example's, and valid at their new sizes."""

from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import FLOATS, random, type_name, wide
from tilewright import Tensor
from tilewright.tools.verify import floats
from tilewright.tools.verify.call import Call
from tilewright.tools.verify.draws import Drawer
from tilewright.tools.verify.example import Example
from tilewright.tools.verify.integers import Undrawable


def drawer(kernel, *args, seed=0):
    return Drawer(Example(kernel, Call.of(kernel, args, {})), None, seed)


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_floats_keep_their_type_range_and_spread(dtype):
    x = (-np.abs(random(50, 200)) * 3).astype(dtype)
    drawn = floats.like(x, (9000,), np.random.default_rng(0))
    assert (drawn.dtype, drawn.shape) == (dtype, (9000,))
    assert wide(x).min() <= wide(drawn).min() < wide(drawn).max() <= 0
    assert wide(drawn).std() == pytest.approx(wide(x).std(), rel=0.1)


def test_a_float_mask_stays_a_mask_and_a_sorted_vector_sorted():
    rng = np.random.default_rng(0)
    assert set(floats.like(np.eye(4), (100,), rng)) == {0, 1}
    assert (np.diff(floats.like(np.linspace(0, 1, 9), (100,), rng)) > 0).all()


def test_the_seed_decides_the_values():
    kernel = tw.jit(lambda x: x + 1, dynamic="...")
    first, again, other = (
        drawer(kernel, random(4), seed=seed).draw({"x.shape[0]": 9}, False).call.values["x"]
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not (first == other).any()


@tw.jit(dynamic="t n b b1 width")
def paged(
    q: Annotated[Tensor, "t"],
    cache: Annotated[Tensor, "n page"],
    offsets: Annotated[Tensor, "b1"],
    lengths: Annotated[Tensor, "b"],
    table: Annotated[Tensor, "b width"],
):
    return q + 1


@pytest.mark.parametrize("sizes", [(1, 30, 1, 1), (67, 31, 5, 2), (0, 300, 37, 7)])
def test_offsets_lengths_and_page_tables_fit_the_new_sizes(sizes):
    table = np.random.default_rng(0).permutation(64)[:24].reshape(3, 8).astype(np.int32)
    example = random(10), random(64, 4), np.int32([0, 2, 9, 10]), np.int32([30, 7, 18]), table
    t, n, b, width = sizes
    drawn = drawer(paged, *example).draw({"t": t, "n": n, "b": b, "width": width}, False).call.values
    offsets, lengths, table = drawn["offsets"], drawn["lengths"], drawn["table"]
    assert (len(offsets), offsets[0], offsets[-1]) == (b + 1, 0, t)
    assert (np.diff(offsets) >= 0).all()
    assert 0 < lengths.min() <= lengths.max() <= width * 4
    assert 0 <= table.min() <= table.max() < n
    assert len(np.unique(table)) == b * width


def test_slots_that_are_written_stay_distinct_or_are_not_drawn():
    @tw.jit(dynamic="n b")
    def store(pool: Annotated[Tensor, "n"], slots: Annotated[Tensor, "b"]):
        pool[slots] = 1

    slots = drawer(store, random(8), np.int32([5, 2]))
    assert sorted(slots.draw({"n": 40, "b": 40}, False).call.values["slots"]) == list(range(40))
    with pytest.raises(Undrawable, match="no room for 9 distinct values in slots"):
        slots.draw({"n": 8, "b": 9}, False)
