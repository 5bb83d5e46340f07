"""Indexing by an `arange` that has axes of the result to itself, as in `bias[h, i, j]`, is slicing.

A kernel reads a slice a vector at a time, and a gather an item at a time.
"""

import math
from collections.abc import Callable, Sequence

from tilewright.torch.aten.context import Context, Value
from tilewright.torch.aten.graph import Node
from tilewright.torch.aten.rules.views import indexed, reshaped
from tilewright.torch.aten.tensors import MOST_AXES, Size


def _long_axes(index: Value) -> list[int]:
    """Counted from the end, as they broadcast."""
    return [axis for axis in range(-index.rank, 0) if index.shape[axis] != 1]


def _is_slice(index: Value, size: Size, others: Sequence[Value]) -> bool:
    source = index if index.unflattened is None else index.unflattened
    if not source.is_range or any({*_long_axes(index)} & {*_long_axes(other)} for other in others):
        return False
    length = source.shape[0]  # if it may be too long, the gather checks it
    return bool(length == size or (isinstance(length + size, int) and length < size))


def _transposed(x: Value, order: Sequence[int]) -> Value:
    return x if order == sorted(order) else x.moved(x.transpose(*order), [x.shape[axis] for axis in order])


def read_through_slices(
    cx: Context, x: Value, indices: Sequence[Value | None], gather: Callable[[Value, list[Value]], Node]
) -> Value | None:
    """`x[indices]`, if any of them is such a range. `gather` indexes a tensor's first axes by the others."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    ranges = [a for a in given if _is_slice(given[a], x.shape[a], [given[b] for b in given if b != a])]
    gathered = [axis for axis in given if axis not in ranges]
    whole = [axis for axis in range(x.rank) if axis not in given]
    # From here on, the axes of the indices are negative, and those of `x` are not.
    sizes = {axis: index.shape[axis] for index in given.values() for axis in _long_axes(index)}
    sizes |= {axis: x.shape[axis] for axis in whole}
    shared = sorted({axis for each in gathered for axis in _long_axes(given[each])})
    if not ranges or len(shared) + len(ranges) + len(whole) > MOST_AXES:
        return None

    shape = [math.prod(given[axis].shape) if axis in ranges else n for axis, n in enumerate(x.shape)]
    x = indexed(x, {axis: slice(shape[axis]) for axis in ranges if shape[axis] != x.shape[axis]}, shape)
    x = _transposed(x, gathered + ranges + whole)
    if gathered:
        rest = [
            reshaped(cx, index, [index.shape[axis] if axis >= -index.rank else 1 for axis in shared])
            for index in (given[axis] for axis in gathered)
        ]
        x = x.moved(gather(x, rest), [*(sizes[axis] for axis in shared), *x.shape[len(gathered) :]])
    found = [*shared, *(axis for each in ranges for axis in _long_axes(given[each])), *whole]
    x = reshaped(cx, x, [sizes[axis] for axis in found])

    # As in NumPy, the indices' axes take the place of the indexed ones if those are adjacent, or go first.
    leading = whole[: min(given)] if max(given) - min(given) < len(given) else []
    wanted = leading + sorted(axis for axis in found if axis not in leading)
    return reshaped(cx, _transposed(x, [found.index(axis) for axis in wanted]), cx.shape)
