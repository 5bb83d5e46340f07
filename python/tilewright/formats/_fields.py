"""What formats are made of."""

import tilewright as tw
from tilewright import Tensor

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)


def unpack(x: Tensor, bits: int, run: int = 1) -> Tensor:
    """The unsigned fields of `bits` bits in the integers along the last axis, as int32, the lowest first.

    With a `run`, that many items give their lowest fields, then their next ones, and so on.
    """
    width = 8 * x.dtype.itemsize
    if x.dtype.kind not in "iu" or not 0 < bits < min(width + 1, 32) or width % bits:
        raise ValueError(f"unpack cannot cut {x.dtype} into fields of {bits} bits")
    *leading, count = x.shape
    shifts = tw.arange(0, width, bits, dtype=tw.int32)[:, None]
    fields = x.reshape(*leading, count // run, 1, run) >> shifts & (1 << bits) - 1
    return fields.astype(tw.int32).reshape(*leading, count * (width // bits))


def spread(scales: Tensor, columns: int) -> Tensor:
    """A scale for each of the columns, from one for each of their equal groups."""
    return scales.repeat(columns // scales.shape[-1], axis=-1)
