"""Makes a BlockMask's lists of blocks part of its mask function.

As in PyTorch's compiled kernels, a full block keeps everything, a partial block keeps what `mask_mod` does,
and any other block keeps nothing. Eager PyTorch applies `mask_mod` everywhere, and does not read the lists.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

_WHOLE = 1 << 30  # the size of the one block that stands for no BlockMask


def _table(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
    """Whether each block is listed, as [batch, head, row, column]."""
    indices = indices[(None,) * (4 - indices.dim())].long()
    is_listed = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
    # One more column takes what is not listed, which may be any number, and what lies beyond the keys.
    places = torch.where(is_listed & (indices < columns), indices, columns)
    return indices.new_zeros((*indices.shape[:-1], columns + 1), dtype=torch.bool).scatter(-1, places, True)


def _spread(table: Tensor, axis: int, size: int) -> Tensor:
    """With an item for each batch or head. As in PyTorch's CPU kernel, neighbours share one."""
    own = table.shape[axis]
    if own == 1 or own >= size:
        return table
    if size % own != 0:
        name = ("batches", "heads")[axis]
        raise ValueError(f"flex_attention: the block mask has {own} {name}, but the query has {size}")
    return table.repeat_interleave(size // own, axis)


def with_block_lists(
    block_mask: Sequence[Any], captured: Sequence[Any], q: Tensor, k: Tensor
) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    """A mask function that says all that `block_mask.as_tuple()` does, and what it captures."""
    lists, (height, width, mask_mod) = (block_mask[2:4], block_mask[4:6]), block_mask[-3:]
    if all(statically_known_true(size == _WHOLE) for size in (height, width)):
        return mask_mod, tuple(captured)
    height, width = int(height), int(width)  # a kernel divides by a constant much faster
    columns = (k.shape[2] + width - 1) // width
    tables = [_table(counts, indices, columns) for counts, indices in lists if counts is not None]
    tables = [_spread(_spread(table, 0, q.shape[0]), 1, q.shape[1]) for table in tables]

    def mask(b: Tensor, h: Tensor, i: Tensor, j: Tensor, *rest: Any) -> Tensor:
        def is_in(table: Tensor) -> Tensor:
            shared = [axis for axis in (0, 1) if table.shape[axis] == 1]
            own = [position for axis, position in enumerate((b, h)) if axis not in shared]
            return table.squeeze(shared)[*own, i // height, j // width]

        partial, *full = map(is_in, rest[len(captured) :])
        kept: Tensor = partial & mask_mod(b, h, i, j, *rest[: len(captured)])
        return full[0] | kept if full else kept

    return mask, (*captured, *tables)
