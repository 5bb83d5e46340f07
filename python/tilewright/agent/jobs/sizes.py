"""Values for the dynamic sizes."""

import math
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from tilewright.agent.specification import Specification

_TRIES, _FREE_TRIES = 2000, 50
_NEAR = 1.5  # as far as a tuning record reaches
_FAR = 6  # for conditions that leave few sizes nearer
_SMALL, _FEW_POINTS = 100, 4096


def drawn(specification: Specification, seed: int, *, near: bool = False) -> Iterator[dict[str, int]]:
    """Sizes that it allows: from 1 to past the example's, or near those, and not much more costly to run."""
    example, rng = specification.dynamic, np.random.default_rng([seed, near])
    seen = [example] if example else []
    for attempt in range(_TRIES):
        sizes = {}
        reach = _NEAR if near or attempt < _TRIES // 2 else _FAR
        for name, size in example.items():
            size = max(size, 1)
            low, high = (size / _NEAR, size * _NEAR) if near else (1, max(size * reach, _SMALL))
            value = round(math.exp(rng.uniform(math.log(low), math.log(high))))
            # Chance alone would seldom meet a condition such as t % 64 == 0.
            step = math.gcd(size, 1 << int(rng.integers(12))) if attempt > _FREE_TRIES else 1
            sizes[name] = max(value // step, 1) * step
        is_cheap = math.prod(sizes.values()) <= max(1.5 * reach * math.prod(example.values()), _FEW_POINTS)
        if is_cheap and not (sizes and sizes in seen) and specification.allows(sizes):
            seen.append(sizes)
            yield sizes


def rehearsal(specification: Specification) -> Iterator[tuple[dict[str, int], int]]:
    """Sizes and seeds that try out inputs and references, before any kernel has to rely on them."""
    example = specification.dynamic
    others = [*islice(drawn(specification, 0), 3), *edges(specification)] if example else [example] * 3
    return zip([example, *others], count())


def edges(specification: Specification) -> list[dict[str, int]]:
    """Each size at its least, all of them so, and the least at which they are equal, where it allows that."""
    example = specification.dynamic
    least = {name: specification.sizes[name].minimum for name in example}
    each = [{**example, name: size} for name, size in least.items()]
    if len(least) > 1:
        each.append(least)
    if len(set(least.values())) > 1:
        each.append(dict.fromkeys(least, max(least.values())))
    return list(filter(specification.allows, each))
