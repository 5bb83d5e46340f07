import itertools
from typing import Annotated

import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, bfloat16, f32, random, wide
from tilewright import Tensor


def shift_right(x):
    x[1:33] = x[0:32]


def shift_left(x):
    x[:-1] += x[1:]


def reverse(x):
    x[...] = x[::-1]


def symmetrise(x):
    x += x.T


def centre(x):
    x -= x.max(axis=0)


def through_views(x):
    row = x.T[3]
    row[::2] = 7
    row *= 2
    x[None, 5:, -1] = x[0, 5:]


def a_view_sees_later_writes_and_a_value_does_not(x):
    view, value, copy = x[0], x[0] + 0, x[0].copy()
    x[0] = -1
    x[1], x[2], x[3] = view, value, copy


def into_a_temporary(x):
    y = x * 2
    alias = y[1:]
    y[2:4] = 0
    y += 1
    x[1:] = alias


def every_operator(x):
    x += 3
    x *= x
    x //= 7
    x %= 1000
    x <<= 2
    x >>= 1
    x |= 64
    x &= 1022
    x ^= 5
    x **= 2


@pytest.mark.parametrize(
    "program",
    [
        shift_right,
        shift_left,
        reverse,
        symmetrise,
        centre,
        through_views,
        a_view_sees_later_writes_and_a_value_does_not,
        into_a_temporary,
        every_operator,
    ],
)
def test_writes_mean_what_they_do_in_numpy(jit, program):
    actual = np.arange(40 * 40, dtype=np.int32).reshape(40, 40)
    expected = actual.copy()
    program(expected)
    assert jit(program)(actual) is None
    assert_equal(actual, expected)


def test_an_overlapping_shift_along_the_lanes(jit):
    x = np.arange(40)
    jit(shift_right)(x)
    assert_equal(x, [0, *range(32), *range(33, 40)])


def test_a_tail_does_not_store_a_whole_vector(jit):
    @jit
    def kernel(x, out):
        out[...] = x.sum(axis=1)

    buffer = np.full((3, 32), -7, np.float32)
    kernel(np.ones((3, 5, 17), np.float32), buffer[:, :17])
    assert_equal(buffer, [[5] * 17 + [-7] * 15] * 3)


@pytest.mark.parametrize("tile", [4, 6])
def test_tails_do_not_overlap(jit, tile):
    @jit(tiles={"n": tile})
    def increment(x: Annotated[Tensor, "n"]):
        x += 1

    x = np.zeros(13, np.float32)
    increment(x)
    assert_equal(x, [1] * 13)


def test_in_place_operators_keep_the_type(jit):
    @jit
    def kernel(x):
        x /= 3
        return x

    x = random(9, dtype=bfloat16)
    expected = (wide(x) / 3).astype(bfloat16)
    assert_equal(kernel(x), expected, bfloat16)
    assert_equal(x, expected)


def test_a_result_aliases_nothing(jit):
    x = random(4, 4)
    results = jit(lambda x: (x, x, x.T, x[1:]))(x)
    for i, result in enumerate(results):
        assert not any(np.shares_memory(result, other) for other in (x, *results[:i]))
        assert result.flags.writeable and result.flags.c_contiguous
    assert_equal(results[1], x)


def assign(destination, source):
    destination[...] = source + 1


def test_overlap_with_a_written_argument_is_an_error(jit):
    x = np.arange(100, dtype=np.float32)
    with pytest.raises(ValueError, match=r"(?=.*destination)(?=.*source).*overlap"):
        jit(assign)(x[1:], x[:-1])
    assert_equal(x, range(100))


def test_disjoint_parts_of_one_array_do_not_overlap(jit):
    x = np.zeros((4, 6), np.float32)
    jit(assign)(x[:2], x[2:])
    assert_equal(x, [[1] * 6] * 2 + [[0] * 6] * 2)


def test_arguments_that_are_only_read_may_overlap(jit):
    x = f32(1, 2, 4)
    assert_equal(jit(lambda a, b: a - b)(x[1:], x[:-1]), [1, 2])


def test_a_read_only_array_can_be_read_but_not_written(jit):
    frozen, out = f32(1, 2), f32(0, 0)
    frozen.flags.writeable = False
    kernel = jit(assign)
    kernel(out, frozen)
    assert_equal(out, [2, 3])
    with pytest.raises(ValueError, match=r"destination.*read-only"):
        kernel(frozen, out)


def test_a_written_argument_may_not_repeat_its_elements(jit):
    repeated = np.lib.stride_tricks.as_strided(f32(0), (3,), (0,))
    with pytest.raises(ValueError, match="destination"):
        jit(assign)(repeated, f32(1, 2, 3))


@pytest.mark.parametrize("view", [lambda x: x.reshape(-1), lambda x: tw.broadcast_to(x, (2, 2, 3))])
def test_reshapes_and_broadcasts_are_read_only(view):
    with pytest.raises(tw.CompileError, match="read-only"):
        tw.jit(lambda x: assign(view(x), 0)).interpret(random(2, 3))


def test_an_empty_run_time_slice_of_an_axis_of_one_point_is_not_written(jit):
    def write(point, row, deep, source, bounds):
        start, stop = bounds[0], bounds[1]
        made = source[:1, 0] * 2
        made[start:stop] = point[start:stop]
        row[start:stop] = (source + source.sum())[:1][start:stop]
        deep[:, start:stop] = source[:, None][:, start:stop]
        return made

    kernel, source = jit(write), np.arange(1, 100, dtype=np.float32).reshape(3, 33)
    for bounds in itertools.product(range(-2, 3), repeat=2):
        actual, expected = (
            [np.zeros(shape, np.float32) for shape in (1, (1, 33), (3, 1, 33))] for _ in range(2)
        )
        actual.append(kernel(*actual, source, np.int32(bounds)))
        expected.append(write(*expected, source, bounds))
        for ours, numpys in zip(actual, expected, strict=True):
            assert_equal(ours, numpys)
