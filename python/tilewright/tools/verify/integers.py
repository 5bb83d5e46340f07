"""Fresh indices, lengths, page tables and offsets, which must stay valid at other sizes.

Nothing declares what they mean, so these are guesses from the example, which err towards small values.
"""

import numpy as np

from tilewright.tools.arrays import Array
from tilewright.tools.verify.call import is_float
from tilewright.tools.verify.example import Example, Sizes
from tilewright.tools.verify.floats import is_ascending

_PADDING = -1
_DELIBERATE = 3  # duplicates that chance would have made, in a tensor that has none


class Undrawable(Exception):
    """Why there are no inputs of some sizes."""


def has_structure(x: Array) -> bool:
    """As opposed to quantised or other plain data."""
    return x.itemsize > 1 and x.size > 0 and x.min() >= _PADDING


def plain(x: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if x.dtype == np.bool_:
        return np.asarray(rng.random(shape) < np.clip(x.mean() if x.size else 0.5, 0.1, 0.9))
    low, high = (int(x.min()), int(x.max())) if x.size else (0, 0)
    if low == high:
        low, high = min(low, 0), max(high, 1)
    values = np.asarray(rng.integers(low, high, shape, x.dtype, endpoint=True))
    return np.sort(values) if is_ascending(x) else values


def still_fits(example: Example, name: str, sizes: Sizes) -> bool:
    """Whether the example's own tensor is as valid at these sizes as it was."""
    x = example.call.values[name]
    if example.shape(name, sizes) != x.shape:
        return False
    if name in example.offsets:
        return bool(_total(example, name, sizes) == x[-1])
    return bool(clamp(example, name, int(x.max()), sizes) == x.max())


def structured(example: Example, name: str, sizes: Sizes, rng: np.random.Generator, cautious: bool) -> Array:
    x, shape = example.call.values[name], example.shape(name, sizes)
    if name in example.offsets:
        total = _total(example, name, sizes)
        cuts = np.linspace(0, total, shape[0]) if cautious else np.sort(rng.integers(0, total + 1, shape))
        cuts[-1:], cuts[:1] = total, 0
        return np.asarray(cuts).astype(x.dtype)

    used = x[x != _PADDING]
    low, largest = (int(used.min()), int(used.max())) if used.size else (0, 0)
    high = clamp(example, name, largest, sizes)
    low = min(low, high, 1 if low == largest else low)
    values = _distinct(example, name, sizes, low, high, rng)
    if values is None:
        values = np.asarray(rng.integers(low, high, shape, endpoint=True))
    if is_ascending(x):
        values = np.sort(values)
    if not cautious:
        values = np.where(rng.random(shape) < 1 - used.size / x.size, _PADDING, values)
    return values.astype(x.dtype)


def clamp(example: Example, name: str, largest: int, sizes: Sizes) -> int:
    """An argument's largest value, lowered to fit whatever it may be an index into or a length of."""
    return largest if largest <= 0 else max(min([largest, *_limits(example, name, largest, sizes)]), 0)


def _total(example: Example, name: str, sizes: Sizes) -> int:
    total = example.offsets[name]
    return sizes[total] if isinstance(total, str) else total


def _limits(example: Example, name: str, largest: int, sizes: Sizes) -> list[int]:
    def covering(dims: set[str], factors: set[int]) -> list[int]:
        extents = [(example.sizes[dim] * factor, sizes[dim] * factor) for dim in dims for factor in factors]
        # A value that reaches the extent is a length. Any other may be an index.
        return [new - (old > largest) for old, new in extents if old >= largest]

    own = {dim for dim in example.axes.get(name, ()) if dim}
    others, pages = set(sizes) - own, example.static_sizes
    table_widths = {
        width
        for table, x in example.call.tensors.items()
        if x.ndim == 2 and not is_float(x.dtype) and has_structure(x) and (width := example.axes[table][1])
    }
    likeliest = covering(others, {1}) or covering(others, pages) or covering(own, {1})
    return likeliest + covering(table_widths - own, pages)


def _distinct(
    example: Example, name: str, sizes: Sizes, low: int, high: int, rng: np.random.Generator
) -> Array | None:
    """Values that differ throughout the tensor, or along its rows, if the example's do and there is room."""
    x, shape = example.call.values[name], example.shape(name, sizes)
    if x.ndim == 0 or 0 in shape:
        return None
    largest = int(x.max())
    for rows, count in ((x.reshape(1, -1), int(np.prod(shape))), (x.reshape(-1, x.shape[-1]), shape[-1])):
        ordered = np.sort(rows)
        if ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != _PADDING)).any():
            continue
        used = (rows != _PADDING).sum(axis=1)
        by_chance = (used * (used - 1) / 2).sum() / max(largest + 1, 1)
        # Two writes to one slot would be a race.
        if high - low < count - 1 and (by_chance >= _DELIBERATE or example.prepared.written):
            static = [size - 1 for size in example.static_sizes if size > largest]
            low, high = 0, max(high, min([count - 1, *(_limits(example, name, largest, sizes) or static)]))
            if high < count - 1 and x.min() != _PADDING:
                raise Undrawable(f"there is no room for {count} distinct values in {name}")
        elif high - low < count - 1:
            continue
        values, room = np.full(shape, _PADDING), high - low + 1
        for row in values.reshape(-1, count):
            row[:room] = low + rng.choice(room, min(room, count), replace=False)
        return values
    return None
