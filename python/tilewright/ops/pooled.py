"""For `tilewright.models`: mixers that keep their past in pools, for a batch that a scheduler has made."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._compressed_attention import Entries, attend_in_pool
from tilewright.ops._compression import compress_in_pool, select_entries
from tilewright.ops._convolution import convolve_in_pool
from tilewright.ops._delta_rule import delta_rule as delta_rule
from tilewright.ops._paging import Requests
from tilewright.ops._recurrence import Recurrence
from tilewright.ops._rings import Rings
from tilewright.ops._slots import Slots
from tilewright.ops._sparse_attention import sparse_attention
from tilewright.ops._state_space import mamba2_rule as mamba2_rule
from tilewright.ops._state_space import selective_scan_rule as selective_scan_rule

# The tokens in a page, cu_seqlens, seqlens, the table of pages, and slots [B, S]. S is 1 unless for drafts.
Batch: TypeAlias = tuple[int, Tensor, Tensor, Tensor, Tensor]


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _slots(batch: Batch) -> Slots:
    _, cu_seqlens, _, _, slots = batch
    return Slots(slots, cu_seqlens, None, slots.shape[1] > 1)


def _rings(batch: Batch, pool: Tensor) -> Rings:
    return Rings(pool, _slots(batch), batch[2])


def _with_entries(batch: Batch, pool: Tensor, new: Tensor, ratio: int) -> tuple[Tensor, Requests]:
    """Adds the new entries. Each lies in the page of its group's last token."""
    page, cu_seqlens, seqlens, table, _ = batch
    for b in tw.parallel(seqlens.shape[0]):
        shift = seqlens[b] - cu_seqlens[b + 1]
        for e in range((cu_seqlens[b] + shift) // ratio, seqlens[b] // ratio):
            end = e * ratio + (ratio - 1)
            pool[table[b, end // page], end % page // ratio] = new[end - shift]
    if page % ratio:  # pages have different numbers of them, so each entry becomes a page
        last = tw.arange(table.shape[1] * page // ratio) * ratio + (ratio - 1)
        table = table[:, last // page] * pool.shape[1] + last % page // ratio
        pool = pool.reshape(-1, 1, pool.shape[2])
    return pool, Requests(cu_seqlens, seqlens, table)


def places(batch: Batch, tokens: Tensor) -> Tensor:
    """For each token, how many its request has before it."""
    _, cu_seqlens, seqlens, _, _ = batch
    out = tw.empty((tokens.shape[0],), tw.int64)
    for b in range(seqlens.shape[0]):
        own = out[cu_seqlens[b] : cu_seqlens[b + 1]]
        own[...] = tw.arange(own.shape[0]) + (seqlens[b] - own.shape[0])
    return out


def convolve(
    batch: Batch, pool: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool
) -> Tensor:
    return convolve_in_pool(x, weight, bias, silu, pool, _slots(batch))


def recur(batch: Batch, pool: Tensor, rule: Callable[..., Recurrence], *arguments: Any) -> Tensor:
    return rule(*arguments).in_pool(pool, _slots(batch))


def compress(batch: Batch, tails: Tensor, kv: Tensor, gate: Tensor, bias: Tensor, overlap: bool) -> Tensor:
    return compress_in_pool(kv, gate, bias, overlap, _rings(batch, tails))


def select(
    batch: Batch, pool: Tensor, new: Tensor, ratio: int, q: Tensor, weights: Tensor, topk: int
) -> Tensor:
    keys, requests = _with_entries(batch, pool, new, ratio)
    return select_entries(q, keys, weights, ratio, topk, requests)


def attend_to_window(
    batch: Batch,
    recent: Tensor,
    q: Tensor,
    kv: Tensor,
    sinks: Tensor | None,
    scale: float,
    compressed: tuple[Tensor, Tensor, int, Tensor | None] | None,
) -> Tensor:
    """`compressed` has the pool of entries, the new ones, their ratio, and any indices."""
    paged = None
    if compressed is not None:
        pool, new, ratio, indices = compressed
        rows, requests = _with_entries(batch, pool, new, ratio)
        paged = Entries(rows, ratio, indices), requests
    return attend_in_pool(q, kv, _rings(batch, recent), paged, sinks, scale)


def attend_to_chosen(
    batch: Batch, pool: Tensor, new: Tensor, q: Tensor, indices: Tensor, scale: float
) -> Tensor:
    """Each of the pool's rows is a key and a value."""
    rows, (cu_seqlens, _, table) = _with_entries(batch, pool, new, 1)
    paging = {"cu_seqlens_q": cu_seqlens, "block_table": table}
    return cast(Tensor, sparse_attention(q, rows, indices, scale=scale, v_dim=q.shape[2], **paging))
