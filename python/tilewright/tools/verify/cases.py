"""Which values of the dynamic sizes to try."""

import math
from collections.abc import Collection, Iterator
from itertools import cycle
from typing import NamedTuple

from tilewright.tools.verify.example import Sizes

GROWTH = 4
_LONGEST = 70_000  # past what 16 bits can count
_SMALL_PRIMES = (3, 5, 7, 11, 13)
_LARGER_PRIMES = (67, 37, 19, 17)  # a few vectors and a tail
_INTEGERS, _SHORT_AXIS = (0, 1, 5, 19), 8


class Case(NamedTuple):
    """Sizes to try; and for when those are refused, similar ones that keep the example's order and ties."""

    kind: str
    sizes: Sizes
    cautious: Sizes
    all_layouts: bool = False


def small(example: Sizes) -> Iterator[Case]:
    yield Case("fresh values", example, example, all_layouts=True)
    if not example:
        return
    ascending = sorted(example, key=example.__getitem__)
    for primes in (_SMALL_PRIMES, _LARGER_PRIMES):
        sizes = dict(zip(ascending, cycle(primes)))
        cautious = _ordered(sizes, example)
        yield Case("odd", {dim: sizes[dim] for dim in example}, cautious, all_layouts=True)
    beyond = {dim: (size + 1) | 1 for dim, size in example.items()}
    yield Case("odd", beyond, beyond)
    for kind, size in (("one", 1), ("empty", 0)):
        for dim in example:
            yield _varying(kind, example, dim, size)
        everywhere = dict.fromkeys(example, size)
        yield Case(kind, everywhere, everywhere)


def ladder(example: Sizes, dim: str) -> Iterator[Case]:
    """Ever larger odd values of one dimension, so that each step says what the next will cost."""
    size = max(example[dim], 16)
    while (size := GROWTH * size + 3) < _LONGEST:
        yield _varying("large", example, dim, size)


def other_values(value: int, extents: Collection[int]) -> list[int]:
    """For a `tw.Int`. They stay within the axis that it is likeliest to be a length of, or an index into."""
    reach = min((extent - 1 for extent in extents if extent >= max(value, _SHORT_AXIS)), default=math.inf)
    if value > 1 and value in extents:
        reach = value
    others = {*_INTEGERS, value - 1, value + 1} - {value}
    return sorted(other for other in others if min(value, 0) <= other <= reach)


def keeps_order(sizes: Sizes, example: Sizes) -> bool:
    return all(sizes[a] <= sizes[b] for a in sizes for b in sizes if example[a] <= example[b])


def _ordered(sizes: Sizes, example: Sizes) -> Sizes:
    new = dict(zip(sorted(set(example.values())), sorted(sizes.values()), strict=False))
    return {dim: new[size] for dim, size in example.items()}


def _varying(kind: str, example: Sizes, dim: str, size: int) -> Case:
    def follow(old: int) -> int:
        return size if old == example[dim] else max(old, size) if old > example[dim] else min(old, size)

    return Case(kind, {**example, dim: size}, {other: follow(old) for other, old in example.items()})
