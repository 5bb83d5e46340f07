"""Where two arrays differ, in words."""

import numpy as np

from tilewright.tools import units
from tilewright.tools.arrays import Array
from tilewright.tools.verify.call import is_float

_SPANS = 6


def describe(wrong: Array, actual: Array, expected: Array, allowed: Array | None = None) -> str:
    """How many elements are wrong, the first and the worst, and their positions on each axis."""
    places = np.flatnonzero(wrong)
    errors = np.abs(actual.flat[places].astype(float) - expected.flat[places].astype(float))
    lines = [f"{len(places):,} of {units.count(wrong.size, 'element')}, in shape {wrong.shape}"]
    for label, place in {"first": places[0], "worst": places[np.argmax(errors)]}.items():
        index = ", ".join(map(str, np.unravel_index(place, wrong.shape))) or "()"
        line = f"  {label}   [{index}] is {_number(actual, place)}, not {_number(expected, place)}"
        if allowed is not None and np.isfinite(allowed.flat[place]):
            line += f" (give or take {allowed.flat[place]:.1e})"
        lines.append(line)
    for axis, size in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))
        lines.append(f"  axis {axis}  {f'all {size:,}' if len(hit) == size else _positions(hit, size)}")
    return "\n".join(lines)


def _number(x: Array, place: np.intp) -> str:
    value = x.flat[place]
    return f"{float(value):.{17 if x.dtype == np.float64 else 9}g}" if is_float(x.dtype) else str(value)


def _positions(hit: Array, size: int) -> str:
    steps = np.diff(hit)
    if len(hit) > 3 and steps[0] > 1 and (steps == steps[0]).all():
        return f"{hit[0]} to {hit[-1]} in steps of {steps[0]}, of {size:,}"
    spans = np.split(hit, np.flatnonzero(steps > 1)[:_SPANS] + 1)
    words = [str(span[0]) if len(span) == 1 else f"{span[0]} to {span[-1]}" for span in spans[:_SPANS]]
    return (
        ", ".join(words) + "".join(f" and {len(rest):,} more" for rest in spans[_SPANS:]) + f", of {size:,}"
    )
