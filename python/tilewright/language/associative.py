"""Reductions and scans by a function of the user's, written in the language.

An axis is cut into chunks. A loop steps through many chunks at once, so that they fill the vector lanes, and
groups of chunks are tasks. The chunks' totals are then combined in order.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from tilewright._core import CompileError
from tilewright.language import operands
from tilewright.language.control.ranges import parallel
from tilewright.language.creation import arange, empty, full
from tilewright.language.elementwise import where
from tilewright.language.shapes import broadcast_to, pad
from tilewright.language.tensor import Tensor, as_tensor

_Items = TypeVar("_Items")
_Parts = tuple[Tensor, ...]

_STEP_ITEMS = 256  # that a step of the loop should have
_MOST_LANES = 64
_GROUP_ITEMS = 1 << 15
_MOST_GROUPS = 64
_EMPTY = "reduce: the axis is empty, and there is no initial="


def _parts(items: Any) -> _Parts:
    return tuple(as_tensor(x) for x in (items if isinstance(items, tuple | list) else [items]))


def _pick(parts: _Parts, index: Any) -> _Parts:
    return tuple(x[index] for x in parts)


def _put(parts: _Parts, index: Any, values: _Parts) -> None:
    for x, value in zip(parts, values, strict=True):
        x[index] = value


class _Fold:
    """The user's tensors as a tuple, the function on such tuples, and the chunks of the axis."""

    def __init__(self, name: str, function: Callable[[Any, Any], Any], items: object, axis: object) -> None:
        if not callable(function):
            raise CompileError(f"{name}: the function comes first, not {operands.describe(function)}")
        self.name, self.function, self.given = name, function, items
        parts, number = _parts(items), operands.axis(axis)
        if not parts or any(x.ndim != parts[0].ndim or not -x.ndim <= number < x.ndim for x in parts):
            raise CompileError(f"{name}: it takes tensors of one rank with an axis {number}, not {parts}")
        self.axis = number % parts[0].ndim
        self.size: Any = parts[0].shape[self.axis]
        if len({x.shape[self.axis] for x in parts if isinstance(x.shape[self.axis], int)}) > 1:
            raise CompileError(f"{name}: {parts} differ along axis {number}")
        self.parts = tuple(
            broadcast_to(x, self.resized(x, self.size)) for x in parts
        )  # which checks each call

    def combine(self, a: _Parts, b: _Parts) -> _Parts:
        results = _parts(self.function(self.as_given(a), self.as_given(b)))
        if len(results) != len(b):
            raise CompileError(f"{self.name}: the function takes {len(b)} tensors, but gives {len(results)}")
        return tuple(broadcast_to(y, x.shape) for x, y in zip(b, results, strict=True))

    def as_given(self, parts: _Parts) -> Any:
        if not isinstance(self.given, tuple | list):
            return parts[0]
        return getattr(self.given, "_make", type(self.given))(parts)

    def resized(self, x: Tensor, *sizes: Any) -> tuple[Any, ...]:
        return *x.shape[: self.axis], *sizes, *x.shape[self.axis + 1 :]

    def one(self, position: Any) -> tuple[Any, ...]:
        """The subscript of one position, which keeps the axis."""
        return *[slice(None)] * self.axis, position, None

    def along(self, vector: Tensor) -> Tensor:
        return vector[:, *[None] * (self.parts[0].ndim - self.axis - 1)]


def _chunks(fold: _Fold) -> tuple[_Parts, Any, int, Any]:
    """The tensors as [groups, steps, ...], with lanes in place of the axis; and those three counts.

    The last chunks are filled up with the last item. Types are those that the function gives.
    """
    beside = max(math.prod(n for n in fold.resized(x) if isinstance(n, int)) for x in fold.parts)
    lanes = min(_MOST_LANES, max(_STEP_ITEMS // max(beside, 1), 1))
    per_group = max(_GROUP_ITEMS // max(beside, 1), _STEP_ITEMS)
    groups = min((fold.size + per_group - 1) // per_group, _MOST_GROUPS)
    steps = (fold.size + max(groups * lanes, 1) - 1) // max(groups * lanes, 1)
    axis, chunks = fold.axis, []
    for x, like in zip(fold.parts, fold.combine(fold.parts, fold.parts), strict=True):
        widths = [(0, max(groups * lanes * steps - fold.size, 0) if a == axis else 0) for a in range(x.ndim)]
        split = pad(x.astype(like.dtype), widths, "edge").reshape(fold.resized(x, groups, lanes, steps))
        order = axis, axis + 2, *range(axis), axis + 1, *range(axis + 3, x.ndim + 2)
        chunks.append(split.transpose(order).copy())
    return tuple(chunks), groups, lanes, steps


def scan(function: Callable[[_Items, _Items], _Items], items: _Items, /, axis: int = -1) -> _Items:
    """At each position along an axis, `function` of all the items up to it, from the left.

    `items` is a tensor or a tuple of them. `function` takes two such, the earlier first, and gives a third.
    It must be associative, and treat the positions along the axis alike, since it is given many at once.
    """
    fold = _Fold("scan", function, items, axis)
    chunks, groups, lanes, steps = _chunks(fold)
    for g in parallel(groups):
        state = tuple(x[g, 0].copy() for x in chunks)
        for i in range(1, steps):
            state = fold.combine(state, _pick(chunks, (g, i)))
            _put(chunks, (g, i), state)

    before = tuple(
        empty((groups, *x.shape[2:]), x.dtype) for x in chunks
    )  # all that precedes each chunk but the first
    if groups > 0:
        total = tuple(x[0, steps - 1][fold.one(0)].copy() for x in chunks)
        _put(before, (0, *fold.one(0)), total)
        for chunk in range(1, groups * lanes):
            group, lane = chunk // lanes, fold.one(chunk % lanes)
            _put(before, (group, *lane), total)
            total = fold.combine(total, _pick(chunks, (group, steps - 1, *lane)))

    is_first = fold.along(arange(lanes) == 0)
    for g in parallel(groups):
        for i in range(steps):
            own = _pick(chunks, (g, i))
            joined = fold.combine(_pick(before, g), own)
            _put(
                chunks,
                (g, i),
                tuple(where(is_first & (g == 0), x, y) for x, y in zip(own, joined, strict=True)),
            )

    axis, results = fold.axis, []
    for x, given in zip(chunks, fold.parts, strict=True):
        order = *range(2, axis + 2), 0, axis + 2, 1, *range(axis + 3, x.ndim)
        flat = x.transpose(order).reshape(fold.resized(given, groups * lanes * steps))
        results.append(flat[*[slice(None)] * axis, : fold.size].reshape(given.shape).copy())
    scanned: _Items = fold.as_given(tuple(results))
    return scanned


def reduce(
    function: Callable[[_Items, _Items], _Items],
    items: _Items,
    /,
    axis: int = -1,
    *,
    initial: object = None,
    keepdims: bool = False,
) -> _Items:
    """`function` of all the items along an axis, from the left. The arguments are as for `scan`.

    `initial`, a number or a tuple of them, comes before the first item. Without it, the axis must have one.
    """
    fold = _Fold("reduce", function, items, axis)
    chunks, groups, lanes, steps = _chunks(fold)
    totals = tuple(empty((groups, *x.shape[2:]), x.dtype) for x in chunks)
    for g in parallel(groups):
        first = (g * lanes + fold.along(arange(lanes))) * steps
        state = tuple(x[g, 0].copy() for x in chunks)
        for i in range(1, steps):
            joined = fold.combine(state, _pick(chunks, (g, i)))
            state = tuple(where(first + i < fold.size, y, x) for x, y in zip(state, joined, strict=True))
        _put(totals, g, state)

    if initial is None:
        if isinstance(fold.size, int) and fold.size == 0:
            raise CompileError(_EMPTY)
        assert fold.size > 0, _EMPTY
        first_group = min(groups - 1, 0)  # a constant would be checked before the assertion is
        total = tuple(x[first_group][fold.one(0)].copy() for x in totals)
    else:
        starts = operands.items(initial)
        if len(starts) != len(chunks):
            raise CompileError(f"reduce: initial has {len(starts)} items for {len(chunks)} tensors")
        if any(
            isinstance(start, float) and x.dtype.kind in "iub"
            for x, start in zip(chunks, starts, strict=True)
        ):
            raise CompileError(f"reduce: initial is {initial}, but the function gives integers")
        total = tuple(
            full(fold.resized(x, 1), start, like.dtype)
            for x, like, start in zip(fold.parts, chunks, starts, strict=True)
        )
    for chunk in range(int(initial is None), (fold.size + steps - 1) // max(steps, 1)):
        total = fold.combine(total, _pick(totals, (chunk // lanes, *fold.one(chunk % lanes))))
    reduced: _Items = fold.as_given(total if keepdims else tuple(x.squeeze(fold.axis) for x in total))
    return reduced
