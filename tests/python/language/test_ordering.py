"""Descending sorts, the smallest k, and searches in a batch."""

from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, bfloat16, f32, random, type_name, wide
from tilewright import Tensor


def order(row, descending):
    """Python's sort is stable in both directions, and takes -0.0 to equal 0.0."""
    items = (wide(row) if row.dtype == bfloat16 else row).tolist()
    numbers = [i for i, x in enumerate(items) if x == x]
    return sorted(numbers, key=items.__getitem__, reverse=descending) + sorted(
        {*range(len(items))} - {*numbers}
    )


def awkward(dtype, n):
    if dtype in (np.float32, np.float64, bfloat16):
        values = f32(np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1)
    elif dtype == np.bool_:
        values = [False, True]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).min + 1, np.iinfo(dtype).max, 0, 1]
    return np.random.default_rng(n).choice(np.array(values).astype(dtype), (2, n))


def orderings(x):
    descending = tw.sort(x, descending=True), x.argsort(descending=True)
    return *descending, *tw.topk(x, 11, largest=False), *tw.topk(x, 11, largest=False, sorted=False)


def check_orderings(run, x):
    down, up = (np.array([order(row, descending) for row in x]) for descending in (True, False))
    found = run(x)
    for values, indices, expected in zip(
        found[::2], found[1::2], (down, up[:, :11], np.sort(up[:, :11])), strict=True
    ):
        items = np.take_along_axis(x, expected, 1)
        assert_equal(indices, expected, np.int32)
        assert_equal(values, items, x.dtype)
        assert_equal(np.signbit(wide(values)[items == 0]), np.signbit(wide(items)[items == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.int32], ids=type_name)
def test_ties_nan_and_the_least_integer(dtype):
    kernel = tw.jit(orderings, dynamic="...")
    for n in (11, 70, 3000):
        check_orderings(kernel, awkward(dtype, n))


@pytest.mark.parametrize(
    "dtype", [np.float64, bfloat16, np.int64, np.int8, np.uint8, np.bool_], ids=type_name
)
def test_other_types(dtype):
    check_orderings(tw.jit(orderings).interpret, awkward(dtype, 13))


@pytest.mark.parametrize(("dtype", "highest"), [(np.float32, np.inf), (np.int8, 127), (np.int64, 2**63 - 1)])
def test_too_few_of_the_smallest_are_padded_with_the_highest_value(dtype, highest):
    kernel = tw.jit(lambda x: tuple(tw.topk(x, 3, axis=0, largest=False, where=x > 0)))
    values, indices = kernel.interpret(np.array([5, -1, 2], dtype))
    assert_equal(values, np.array([2, 5, highest], dtype), dtype)
    assert_equal(indices, [2, 0, -1])


def searched(a, v, side):
    rows = np.broadcast_shapes(a.shape[:-1], v.shape[:-1])
    a, v = (np.broadcast_to(x, (*rows, x.shape[-1])) for x in (a, v))
    return np.reshape([np.searchsorted(a[at], v[at], side) for at in np.ndindex(rows)], v.shape)


def test_each_row_is_searched_for_its_own_values(jit):
    @jit(dynamic="b n m")
    def kernel(a: Annotated[Tensor, "b n"], v: Annotated[Tensor, "b m"]):
        return tw.searchsorted(a, v, side="right")

    for n in (0, 1, 37):
        a, v = np.sort(awkward(np.float32, n)), awkward(np.float32, 21)
        assert_equal(kernel(a, v), searched(a, v, "right"), np.int32)


def test_the_rows_of_a_search_broadcast():
    search = tw.jit(lambda a, v: tw.searchsorted(a, v)).interpret
    a, v = np.sort(random(3, 1, 9, dtype=np.int32)), random(1, 4, 5, dtype=np.int32)
    assert_equal(search(a, v), searched(a, v, "left"))
    with pytest.raises(tw.CompileError, match="needs the same rank"):
        search(a, v[0])
    with pytest.raises(tw.CompileError, match="differ along axis 0"):
        search(a[:, 0], v[0])
