"""`view`, constant arrays, and the floats of one byte that scales use."""

from typing import Annotated

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import assert_equal, e8m0, f32, wide

BYTES = np.random.default_rng(0).integers(0, 256, (3, 40), np.uint8)
TYPES = [np.uint8, np.int16, np.float32, np.int64]


def test_view_between_sizes_keeps_the_bytes(jit):
    arrays = [BYTES.view(dtype) for dtype in TYPES]
    views = jit(lambda arrays: [x.view(dtype) for x in arrays for dtype in TYPES])(arrays)
    for view, dtype in zip(views, TYPES * len(TYPES), strict=True):
        assert (view.dtype, view.shape, view.tobytes()) == (dtype, BYTES.view(dtype).shape, BYTES.tobytes())


def test_view_of_a_dynamic_axis_checks_its_length(jit):
    @jit(dynamic="n")
    def words(x: Annotated[tw.Tensor, "n"]):
        return x.view(tw.int32)

    assert_equal(words(BYTES[0, 1:9]), BYTES[0, 1:9].copy().view(np.int32))
    with pytest.raises(ValueError, match="has 7 bytes, but int32 needs a multiple of 4"):
        words(BYTES[0, :7])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, :3].view(tw.int16), "has 3 bytes, but int16 needs a multiple of 2"),
        (lambda x: x[0, 0].view(tw.int16), "only a tensor with an axis"),
        (lambda x: x.view(tw.bool), "bool has no bits"),
        (lambda x: x.view(-1), "use reshape"),
        (lambda x: tw.array([]), "1 to 1024 numbers"),
    ],
)
def test_mistakes_are_named(function, message):
    with pytest.raises(tw.CompileError, match=message):
        tw.jit(function).interpret(BYTES)


def test_a_constant_array_is_a_table(jit):
    kernel = jit(lambda x: (tw.array([1, 2.5, -3, 4])[x & 3], tw.array([7, -8]), tw.array((1, 2), tw.int8)))
    found, integers, narrow = kernel(BYTES)
    assert_equal(found, f32(1, 2.5, -3, 4)[BYTES & 3], np.float32)
    assert_equal(integers, [7, -8], np.int64)
    assert_equal(narrow, [1, 2], np.int8)


@pytest.mark.parametrize("dtype", [e8m0, ml_dtypes.float8_e5m2])
def test_every_value_widens_exactly_and_comes_back(jit, dtype):
    x = np.arange(256, dtype=np.uint8).view(dtype)
    widened, back = jit(lambda x: (x.astype(tw.float32), (x * 1).astype(dtype)))(x)
    assert_equal(widened, wide(x), np.float32)
    assert_equal(wide(back), wide(x))


def test_e8m0_rounds_to_the_nearest_power_of_two_and_saturates(jit):
    x = f32(1.49, 1.5, 0, -3, np.inf, np.nan, 1.4 * 2.0**-127, 1.5 * 2.0**-127, 3e38)
    exponents = jit(lambda x: x.astype(e8m0))(x).view(np.uint8)
    assert_equal(exponents, [127, 128, 0, 0, 254, 255, 0, 1, 254])
