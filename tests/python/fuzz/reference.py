"""The language's operations in NumPy, with a running error analysis.

Each float comes with a bound on how far a correct kernel's value may lie from it, which is 0 where no step
had to round. An operation raises Unfit if rounding could change a discrete result, or if its bound would be
too loose to catch a fault. The generator then tries something else.
"""

import itertools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import support
from support import STORAGE, bfloat16, is_float


class Unfit(Exception):
    pass


def require(condition):
    if not np.all(condition):
        raise Unfit


@dataclass
class Value:
    dtype: type
    data: np.ndarray  # float64 for every float type
    error: np.ndarray

    def moved(self, move):
        """The same rearrangement of data and bounds. Views share both with their base."""
        return Value(self.dtype, np.asarray(move(self.data)), np.asarray(move(self.error)))


def make(dtype, data, error=0.0):
    data = np.array(data).astype(np.float64 if is_float(dtype) else dtype)
    error = np.array(np.broadcast_to(error, data.shape), np.float64)
    if is_float(dtype):
        scale = np.abs(data[np.isfinite(data)]).max(initial=0)
        require(scale < 1e9 and error.max(initial=0) <= 0.02 * scale + 1e-5)
    else:
        require(error == 0)
    return Value(dtype, data, error)


def eps(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def computed_as(*dtypes):
    """The type of arithmetic on tensors of these types."""
    if np.float64 in dtypes:
        return np.float64
    return np.float32 if any(map(is_float, dtypes)) else np.result_type(*dtypes).type


def selected_as(*dtypes):
    return dtypes[0] if len(set(dtypes)) == 1 else computed_as(*dtypes)


def propagate(function, *operands):
    """The function's result, and how far it moves between the corners of the operands' bounds."""
    data = function(*(x.data for x in operands))
    centre = support.wide(data)
    error = np.zeros(centre.shape)
    ends = [(x.data - x.error, x.data + x.error) if x.error.any() else (x.data,) for x in operands]
    for corner in itertools.product(*ends):
        moved = support.wide(function(*corner))
        same = (moved == centre) | (np.isnan(moved) & np.isnan(centre))
        error = np.maximum(error, np.where(same, 0, np.abs(moved - centre)))
    return data, error


def rounding(data, dtype, count=1):
    return np.where(np.isfinite(data), count * eps(dtype) * np.abs(data) + 1e-36, 0)


def astype(x, dtype):
    def convert(data):
        if dtype in STORAGE:
            return support.round_once(data if is_float(x.dtype) else data.astype(np.float32), dtype)
        if is_float(dtype) or dtype == np.bool_ or not is_float(x.dtype):
            return data.astype(dtype)
        limits = np.iinfo(dtype)
        inside = np.clip(np.nan_to_num(data, posinf=0), limits.min, limits.max).astype(dtype)
        return np.where(data == np.inf, dtype(limits.max), inside)

    if dtype == np.bool_:
        require((x.error == 0) | ~(np.abs(x.data) <= x.error))
    return make(dtype, *propagate(convert, x))


def exact(function, dtype, *operands):
    """A function that does not round, and is monotonic in each operand."""
    return make(dtype, *propagate(function, *(astype(x, dtype) for x in operands)))


def arithmetic(function, *operands):
    """Rounds once, or not at all if a fused multiply-add takes it in."""
    dtype = computed_as(*(x.dtype for x in operands))
    result = exact(function, dtype, *operands)
    if not is_float(dtype):
        return result
    short = all(np.array_equal(x.data.astype(np.float32), x.data, equal_nan=True) for x in operands)
    unrounded = short & (result.error == 0) & (result.data.astype(np.float32) == result.data)
    return make(dtype, result.data, result.error + np.where(unrounded, 0, rounding(result.data, dtype)))


def smooth(function, *operands, floor=lambda *data: 0):
    """A float function, good to a few roundings of its result plus `floor`, where it cancels."""
    dtype = computed_as(np.float32, *(x.dtype for x in operands))
    result = exact(function, dtype, *operands)
    for x in (*operands, result):
        require(np.isfinite(x.data))
    size = np.abs(result.data) + floor(*(support.wide(x.data) for x in operands))
    curvature = sum(x.error**2 for x in operands)  # a turning point may lie between the corners
    return make(dtype, result.data, result.error + curvature + rounding(size, dtype, 8))


def divide(a, b):
    require(np.abs(support.wide(b.data)) > 2 * b.error)
    return smooth(np.divide, a, b)


def floor_division(function, a, b):
    dtype = computed_as(a.dtype, b.dtype)
    if is_float(dtype):
        require(
            grid(a) * grid(b) < np.inf and np.all(b.data != 0) and np.all(np.abs(support.wide(a.data)) < 256)
        )
    return exact(function, dtype, a, b)


def compare(function, a, b):
    dtype = computed_as(a.dtype, b.dtype)
    a, b = astype(a, dtype), astype(b, dtype)
    doubt = a.error + b.error
    require((doubt == 0) | ~(np.abs(support.wide(a.data) - b.data) <= doubt))
    return make(np.bool_, function(a.data, b.data))


def predicate(function, *operands):
    """A test for zero or NaN."""
    for x in operands:
        require((x.error == 0) | (np.abs(x.data) > x.error))
    return make(np.bool_, function(*(x.data for x in operands)))


def where(condition, a, b):
    dtype = selected_as(a.dtype, b.dtype)
    a, b = astype(a, dtype), astype(b, dtype)
    return make(dtype, np.where(condition.data, a.data, b.data), np.where(condition.data, a.error, b.error))


def join(function, parts):
    dtype = selected_as(*(x.dtype for x in parts))
    parts = [astype(x, dtype) for x in parts]
    return make(dtype, function([x.data for x in parts]), function([x.error for x in parts]))


def grid(x):
    """A power of two that makes every element whole, or infinity if there is no small one."""
    data = support.wide(x.data)
    fits = (2**n for n in range(9) if not x.error.any() and np.all(data * 2**n % 1 == 0))
    return next(fits, np.inf)


def summed(dtype, data, error, magnitude, scale, roundings):
    """Terms that `scale` makes whole add up exactly, in any order, while their magnitudes fit 24 bits."""
    unrounded = magnitude * scale < 2**24
    return make(dtype, data, error + np.where(unrounded, 0, rounding(magnitude, dtype, roundings)))


def blocked(count):
    return 4 + min(count, 256) / 2 + count**0.5


def masked(x, keep, fill):
    if keep is None:
        return x
    return Value(
        x.dtype, np.where(keep.data, x.data, x.data.dtype.type(fill)), np.where(keep.data, x.error, 0)
    )


def total(x, keep=None, add=np.sum, **axes):
    x = masked(x, keep, 0)
    if not is_float(x.dtype):
        return make(np.int64, add(x.data.astype(np.int64), **axes))
    data = add(x.data, **axes)
    roundings = blocked(x.data.size // max(data.size, 1)) if add is np.sum else x.data.size / 2
    magnitude = add(np.abs(x.data), **axes)
    return summed(computed_as(x.dtype), data, add(x.error, **axes), magnitude, grid(x), roundings)


def mean(x, keep=None, **axes):
    count = total(make(np.bool_, np.ones(x.data.shape)), keep, **axes)
    return divide(total(astype(x, computed_as(x.dtype, np.float32)), keep, **axes), count)


def worst(dtype, largest):
    if is_float(dtype):
        return -np.inf if largest else np.inf
    if dtype == np.bool_:
        return not largest
    return np.iinfo(dtype).min if largest else np.iinfo(dtype).max


def extreme(function, x, keep=None, **axes):
    require(keep is not None or x.data.size > 0)
    start = worst(x.dtype, function is np.max)
    reduced = propagate(lambda data: function(data, initial=start, **axes), masked(x, keep, start))
    return make(computed_as(x.dtype), *reduced)


def require_clear_order(x, axis):
    if x.error.any():
        require(np.diff(np.sort(x.data, axis), axis=axis or 0) > 2 * x.error.max())


def arg_extreme(function, x, keep=None, *, axis, keepdims):
    require(x.data.size > 0)
    require_clear_order(x, axis)
    best = extreme(function, x, keep, axis=axis, keepdims=True).data
    hits = ((x.data == best) | (x.data != x.data)) & (True if keep is None else keep.data)
    return make(
        np.int32, np.where(hits.any(axis, keepdims=keepdims), hits.argmax(axis, keepdims=keepdims), -1)
    )


def normalised(function, x, keep=None, **axes):
    """Softmax or logsumexp."""
    dtype = computed_as(x.dtype, np.float32)
    x = masked(astype(x, dtype), keep, -np.inf)
    require(x.data < np.inf)
    data = function(x.data, **axes)
    reach = np.abs(x.data[np.isfinite(x.data)]).max(initial=0)
    error = 2.5 * x.error.max(initial=0) + eps(dtype) * (8 + 4 * reach + blocked(x.data.size))
    return make(dtype, data, error * data + 1e-36 if function is support.softmax else error)


def as_factor(x):
    """A softmax in bfloat16, for a product. It may be rounded before it is scaled."""
    return make(bfloat16, x.data, x.error + rounding(np.abs(x.data) + x.error, bfloat16, 0.5))


def contract(function, a, b):
    if not is_float(a.dtype):
        dtype = np.int64 if a.dtype == np.int64 else np.int32
        return make(dtype, function(a.data.astype(dtype), b.data.astype(dtype)))
    require(np.isfinite(a.data).all() and np.isfinite(b.data).all())
    magnitude = function(np.abs(a.data), np.abs(b.data))
    error = function(np.abs(a.data) + a.error, b.error) + function(a.error, np.abs(b.data))
    terms = function(np.ones(a.data.shape), np.ones(b.data.shape)).max(initial=0)
    data = function(a.data, b.data)
    return summed(computed_as(a.dtype, b.dtype), data, error, magnitude, grid(a) * grid(b), blocked(terms))


def topk(x, keep=None, *, k, axis, sorted, indices):
    require_clear_order(x, axis)
    values, positions = support.topk(x.data, k, axis, sorted, True if keep is None else keep.data)
    if indices:
        return make(np.int32, positions)
    return make(
        np.float32 if is_float(x.dtype) and not support.has_infinity(x.dtype) else x.dtype,
        values,
        x.error.max(initial=0),
    )


def sort(x, axis):
    return make(x.dtype, *propagate(lambda data: np.sort(data, axis), x))


def argsort(x, axis):
    require_clear_order(x, axis)
    return make(np.int32, np.argsort(x.data, axis, kind="stable"))
