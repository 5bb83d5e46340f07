import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from support import (
    DTYPES,
    INTEGERS,
    STORAGE,
    assert_close,
    assert_equal,
    bfloat16,
    f32,
    float8,
    random,
    type_name,
    wide,
)

PROMOTIONS = [
    (np.int8, np.int8, np.int8),
    (np.int8, np.uint8, np.int16),
    (np.uint8, np.int32, np.int32),
    (np.int32, np.int64, np.int64),
    (np.bool_, np.int8, np.int8),
    (np.int64, np.float32, np.float32),
    (np.int8, bfloat16, np.float32),
    (bfloat16, bfloat16, np.float32),
    (np.float16, bfloat16, np.float32),
    (float8, float8, np.float32),
    (np.float32, np.float64, np.float64),
    (bfloat16, np.float64, np.float64),
    (np.int32, np.float64, np.float64),
]


def test_promotion(jit):
    arrays = [random(9, dtype=dtype) for dtype in DTYPES]
    names = ", ".join(f"{type_name(dtype)}_" for dtype in DTYPES)
    sums = ", ".join(f"{type_name(left)}_ + {type_name(right)}_" for left, right, _ in PROMOTIONS)
    add = jit(eval(f"lambda {names}: ({sums})"))
    for actual, (left, right, dtype) in zip(add(*arrays), PROMOTIONS, strict=True):
        assert_equal(
            actual, (wide(random(9, dtype=left)) + wide(random(9, dtype=right))).astype(dtype), dtype
        )


def test_python_scalars_are_weak(jit):
    kernel = jit(lambda i, h, d, m: (i + 1, i * 0.5, i / 2, i / (i | 1), h * 2, d + 0.1, m + 1, m * 1.5))
    i, h, d, m = (random(7, dtype=dtype) for dtype in (np.int8, bfloat16, np.float64, np.bool_))
    results = kernel(i, h, d, m)
    assert [r.dtype.name for r in results] == ["int8", *["float32"] * 4, "float64", "int64", "float32"]
    expected = i + 1, i * 0.5, i / 2, i / (i | 1), wide(h) * 2, d + 0.1, m + 1, m * 1.5
    for actual, reference in zip(results, expected, strict=True):
        assert_equal(actual, reference.astype(actual.dtype))


def test_a_scalar_that_does_not_fit_is_an_error():
    with pytest.raises(tw.CompileError, match=r"300.*int8"):
        tw.jit(lambda x: x + 300).interpret(np.zeros(3, np.int8))
    with pytest.raises(tw.CompileError, match="64 bits"):
        tw.jit(lambda x: x + 2**70).interpret(np.zeros(3, np.int64))


@pytest.mark.parametrize("dtype", STORAGE, ids=type_name)
def test_storage_types_survive_movement_and_selection(jit, dtype):
    def formulas(m, x):
        joined = m.concatenate([x, x]), m.stack([x, x]), m.repeat(x, 2, axis=1)
        return x.T, x.reshape(-1), m.where(m.arange(6) < 3, x, x[::-1]), *joined

    x = random(4, 6, dtype=dtype)
    for actual, expected in zip(jit(formulas)(tw, x), formulas(np, x), strict=True):
        assert_equal(actual, expected, dtype)


@pytest.mark.parametrize("source", DTYPES, ids=type_name)
def test_astype_between_all_types(jit, source):
    x = np.abs(wide(random(70, dtype=source))).astype(source)
    for actual, dtype in zip(jit(lambda x: tuple(x.astype(t) for t in DTYPES))(x), DTYPES, strict=True):
        assert_equal(actual, wide(x).astype(dtype), dtype)


@pytest.mark.parametrize("dtype", STORAGE, ids=type_name)
def test_every_storage_value_widens_exactly_and_ties_round_to_even(jit, dtype):
    size = np.dtype(dtype).itemsize
    every = np.arange(256**size).astype(f"u{size}").view(dtype)
    with np.errstate(invalid="ignore"):
        widened = every.astype(np.float32)
    finite = np.unique(wide(widened[np.isfinite(widened)]))
    ties = ((finite[1:] + finite[:-1]) / 2).astype(np.float32)
    probes = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), f32(np.nan)])
    up, down = jit(lambda a, b: (a.astype(tw.float32), b.astype(dtype)))(every, probes)
    np.testing.assert_array_equal(up, widened)
    assert_equal(down, probes.astype(dtype), dtype)


def test_narrowing_a_float_saturates(jit):
    integers = INTEGERS
    x = f32(-np.inf, -1e30, -300.7, -1.9, 0.9, 300.7, 2**31, 1e30, np.inf, np.nan)
    *narrowed, fp8 = jit(lambda x: tuple(x.astype(t) for t in (*integers, float8)))(x)
    for actual, dtype in zip(narrowed, integers, strict=True):
        limits = np.iinfo(dtype)
        expected = [int(min(max(v, limits.min), limits.max)) for v in x[:-1].tolist()]
        assert_equal(actual, [*expected, 0], dtype)
    assert_equal(fp8, np.clip(x, -448, 448).astype(float8), float8)


def test_values_narrow_only_at_astype_or_a_store(jit):
    @jit
    def kernel(x, out):
        out[...] = x + 2**-10
        return (x + 2**-10) - x, (x + 2**-10).astype(tw.bfloat16) - x

    out = np.zeros(3, bfloat16)
    kept, rounded = kernel(np.ones(3, bfloat16), out)
    assert_equal(kept, [2**-10] * 3)
    assert_equal(rounded, [0] * 3)
    assert_equal(out, [1] * 3)


def test_bitcast(jit):
    kernel = jit(
        lambda x, h: (tw.bitcast(x, tw.int32), h.bitcast(tw.int16), x.bitcast(tw.int32).bitcast(x.dtype))
    )
    x, h = random(21), random(21, dtype=bfloat16)
    for actual, expected in zip(kernel(x, h), (x.view(np.int32), h.view(np.int16), x), strict=True):
        assert_equal(actual, expected, expected.dtype)


def test_creation(jit):
    @jit
    def kernel():
        filled = tw.zeros((2, 3)), tw.zeros(4, tw.int8), tw.ones(2), tw.full((2,), 1.5), tw.full(2, 7)
        return (
            *filled,
            tw.full((), 2, dtype=tw.bfloat16),
            tw.arange(5),
            tw.arange(9, 2, -3),
            tw.arange(1, 4, dtype=tw.float32),
        )

    values = np.zeros((2, 3)), [0] * 4, [1, 1], [1.5, 1.5], [7, 7], 2, range(5), [9, 6, 3], [1, 2, 3]
    dtypes = "f4", "i1", "f4", "f4", "i8", bfloat16, "i8", "i8", "f4"
    for actual, expected, dtype in zip(kernel(), values, dtypes, strict=True):
        assert_equal(actual, expected, dtype)


def test_dtypes_have_many_spellings(jit):
    spellings = tw.float16, np.int8, np.dtype("int16"), ml_dtypes.bfloat16, "uint8", float, int, bool
    results = jit(lambda x: tuple(x.astype(t) for t in spellings))(f32(1))
    names = ["float16", "int8", "int16", "bfloat16", "uint8", "float32", "int64", "bool"]
    assert [r.dtype.name for r in results] == names


def test_a_kernel_can_branch_on_a_dtype(jit):
    kernel = jit(lambda x: x * (2 if x.dtype == tw.bfloat16 else 3))
    assert_close(kernel(np.ones(2, bfloat16)), [2, 2])
    assert_close(kernel(np.ones(2, np.float32)), [3, 3])
