"""Attention of every head to the same few rows of a latent cache."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, check_integer, check_items, require
from tilewright.ops._paging import NO_PAGE, Cache, find_rows, request_of_each
from tilewright.ops._precision import rounding_for


@tw.jit(dynamic="t n b b1 width")
def sparse_attention(
    q: Annotated[Tensor, "t h d"],
    kv: Annotated[Tensor, "n ... d"],
    indices: Annotated[Tensor, "t topk"],
    *,
    scale: tw.Float,
    v_dim: int = 512,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    kv_scale: Annotated[Tensor, "n ..."] | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Attention over the keys that `indices` names.

        z[t, h, s] = scale * q[t, h] · kv[s]                      for s in indices[t]
        out[t, h]  = Σ_s softmax(z[t, h])[s] * kv[s, :v_dim]

    Args:
        q: [T, H, D].
        kv: [S, D] for one sequence, or [pages, page, D]. A row is a key, and its first `v_dim` items a value.
        indices: [T, K], positions within the query's sequence. -1 may stand anywhere, and names no key.
        cu_seqlens_q: [B + 1]. Request b has the queries from cu_seqlens_q[b] to cu_seqlens_q[b + 1].
        block_table: [B, max_pages], each request's pages in order. It goes with cu_seqlens_q.
        kv_scale: [S] or [pages, page], which multiplies each row of an int8 or FP8 cache.
        return_lse: also return log Σ_s exp z, as [T, H] in float32, or float64 for float64.

    Returns:
        [T, H, v_dim] in the type of q. A query with no keys gives zeros, and a log-sum-exp of -inf.
    """
    cache = Cache(kv, kv_scale, "kv", "kv_scale")
    cache.check(cu_seqlens_q=cu_seqlens_q, block_table=block_table)
    check_float(q=q)
    check_integer(indices=indices)
    require(0 < v_dim <= q.shape[2], f"v_dim must be from 1 to the {q.shape[2]} items of a row, not {v_dim}")
    room = kv.shape[0] if block_table is None else block_table.shape[1] * kv.shape[1]
    check_items(indices, (indices < -1) | (indices >= room), "indices", "the sequence has no such key")
    slots = indices
    if cu_seqlens_q is not None and block_table is not None:
        request = request_of_each(q.shape[0], cu_seqlens_q, block_table)
        pages, slots = find_rows(indices, kv, request, block_table)
        is_missing = (pages < 0) | (pages >= max(kv.shape[0], 1))
        check_items(pages, (indices >= 0) & is_missing, "block_table", NO_PAGE, good=0)
    out, logits = attend(q, cache, slots, scale, v_dim)
    return (out, tw.logsumexp(logits, axis=-1, where=slots[:, None] >= 0)) if return_lse else out


def attend(q: Tensor, cache: Cache, slots: Tensor, scale: tw.Float, v_dim: int) -> tuple[Tensor, Tensor]:
    """The output and the logits, for `slots` that number the rows of the flattened cache."""
    rows = tw.take(cache.rows.reshape(-1, q.shape[2]), slots, axis=0, fill=0)
    row_scale = None if cache.scale is None else tw.take(cache.scale.reshape(-1), slots, axis=0, fill=0)
    rows = rows if row_scale is None else rows.astype(q.dtype)
    logits = q @ rows.mT * (scale if row_scale is None else scale * row_scale[:, None])
    p = tw.softmax(logits, where=slots[:, None] >= 0)
    out = rounding_for(q, rows)(p if row_scale is None else p * row_scale[:, None]) @ rows[..., :v_dim]
    return out.astype(q.dtype), logits
