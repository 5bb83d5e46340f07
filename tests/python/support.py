"""Inputs, float64 references and comparisons that the tests share."""

import ctypes
import mmap

import ml_dtypes
import numpy as np

from language_tables import TYPES
from language_tables import erf as erf

bfloat16 = ml_dtypes.bfloat16
float8 = ml_dtypes.float8_e4m3fn
e8m0 = ml_dtypes.float8_e8m0fnu  # It has no sign and no zero, so it has tests of its own.
STORAGE = [
    row.type for row in reversed(TYPES) if row.kind == "Float" and int(row.bytes) < 4 and row.type != e8m0
]
FLOATS = [np.float32, np.float64, *STORAGE]
INTEGERS = [row.type for row in TYPES if row.kind in ("Signed", "Unsigned")]
DTYPES = [*FLOATS, *INTEGERS, np.bool_]


def type_name(dtype):
    return np.dtype(dtype).name


def is_float(dtype):
    return np.dtype(dtype).type in FLOATS


def has_infinity(dtype):
    return bool(np.isinf(wide(np.array(np.inf).astype(dtype))))


def random(*shape, dtype=np.float32, seed=0):
    """Normal floats, small integers or fair booleans."""
    rng = np.random.default_rng([seed, *shape])
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.integers(0 if dtype == np.uint8 else -50, 50, shape)).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.float64)


def f32(*values):
    return np.array(values, np.float32)


def round_once(x, dtype):
    """To the nearest number of a storage type, which ml_dtypes would reach through float32. One that has no
    infinity saturates."""
    limits = ml_dtypes.finfo(dtype)
    x = wide(x) if has_infinity(dtype) else np.clip(wide(x), float(limits.min), float(limits.max))
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, limits.minexp) - limits.nmant)
    with np.errstate(over="ignore"):
        return (np.rint(x / step) * step).astype(dtype)


def assert_equal(actual, expected, dtype=None):
    """The same shape and values, NaN included, and the type `dtype` if that is given."""
    expected = np.asarray(expected)
    assert isinstance(actual, np.ndarray)
    assert actual.shape == expected.shape
    assert dtype is None or actual.dtype == dtype
    if is_float(actual.dtype):
        actual, expected = wide(actual), wide(expected)
    np.testing.assert_array_equal(actual, expected)


def tolerance_of(expected, dtype, tolerance=None):
    """`tolerance` of the largest finite expected value; by default, a few roundings of `dtype`."""
    if tolerance is None:
        tolerance = float(ml_dtypes.finfo(dtype).eps) * (1 if dtype in STORAGE else 16)
    expected = wide(expected)
    return tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)


def assert_close(actual, expected, dtype=np.float32, tolerance=None):
    expected = wide(expected)
    assert isinstance(actual, np.ndarray)
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    np.testing.assert_allclose(wide(actual), expected, rtol=0, atol=tolerance_of(expected, dtype, tolerance))


def logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(wide(x), axis=axis, keepdims=keepdims, initial=-np.inf)


def softmax(x, axis=-1):
    total = logsumexp(x, axis, keepdims=True)
    return np.exp(wide(x) - np.where(total == -np.inf, 0, total))


def topk(x, k, axis=-1, sorted=True, where=True):
    """The definition of top-k, one row at a time."""
    rows, kept = (np.moveaxis(a, axis, -1) for a in np.broadcast_arrays(x, where))
    floating = is_float(x.dtype)
    rows = wide(rows) if floating else rows
    values = np.full((*rows.shape[:-1], k), -np.inf if floating else np.iinfo(x.dtype).min, rows.dtype)
    indices = np.full(values.shape, -1, np.int32)
    for at in np.ndindex(rows.shape[:-1]):
        present = np.flatnonzero(kept[at])
        items = rows[at][present]
        best = present[np.argsort(-items if floating else ~items, kind="stable")[:k]]
        best = best if sorted else np.sort(best)
        values[at][: len(best)] = rows[at][best]
        indices[at][: len(best)] = best
    return np.moveaxis(values, -1, axis), np.moveaxis(indices, -1, axis)


def fenced(x, side):
    """A copy of `x` that starts (side="start") or ends (side="end") at a page that cannot be touched."""
    page = mmap.PAGESIZE
    room = -(-x.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    mprotect = ctypes.CDLL(None).mprotect
    for fence in (0, page + room):
        assert mprotect(ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(page), 0) == 0
    start = page if side == "start" else page + room - x.nbytes
    copy = memory[start : start + x.nbytes].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy
