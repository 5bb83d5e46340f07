"""Fresh values that are distributed as an example's are."""

import numpy as np

from tilewright.tools.arrays import Array

_SAMPLE = 4096


def like(x: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Finite, and within the example's range: what was positive, or a probability, stays so."""
    sample = np.sort(
        (x if x.size <= _SAMPLE else x.flat[rng.integers(x.size, size=_SAMPLE)]).astype(float), None
    )
    sample = sample[np.isfinite(sample)]
    levels = len(np.unique(sample))
    if not sample.any():  # placeholders such as zeros and ones would let almost any kernel pass
        values = rng.standard_normal(shape)
    elif levels == 1:
        values = sample[0] * rng.uniform(0.5, 1, shape)
    elif 2 * levels <= len(sample):  # a mask, or a quantiser's grid
        values = rng.choice(sample, shape)
    else:
        position = rng.uniform(0, len(sample) - 1, shape)
        below = position.astype(int)
        values = sample[below] + (position - below) * np.diff(sample)[below]
    return np.asarray(np.sort(values) if is_ascending(x) else values).astype(x.dtype)


def is_ascending(x: Array) -> bool:
    """Whether it is a vector whose order is hardly chance, and may be what `searchsorted` relies on."""
    return x.ndim == 1 and len(x) > 3 and bool(x[0] < x[-1] and (x[:-1] <= x[1:]).all())
