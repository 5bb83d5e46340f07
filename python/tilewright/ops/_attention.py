"""Attention to every key, or to every earlier one."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_float, require
from tilewright.ops._paging import describe_batch, is_paged, rows_of
from tilewright.ops._precision import rounding_for


@tw.jit(dynamic="t n b b1 width")
def attention(
    q: Annotated[Tensor, "t h d"],
    k: Annotated[Tensor, "n ... kv_heads d"],
    v: Annotated[Tensor, "n ... kv_heads v_dim"],
    *,
    causal: bool = True,
    scale: tw.Float | None = None,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
) -> Tensor:
    """out[t, h] = Σ_s softmax(scale * q[t, h] · k[s, g])[s] * v[s, g], where g = h // (H / Hkv).

    Args:
        q: [T, H, D].
        k, v: [S, Hkv, D] and [S, Hkv, V] for one sequence, or with [pages, page] in place of S. v may be
            a slice of k, as it is in latent attention.
        causal: a request's queries are its last tokens, and see no later key: query i of Lq sees
            Lk - Lq + i + 1 keys.
        scale: by default, 1 / sqrt(D).
        cu_seqlens_q, seqlens_k, block_table: as for `lightning_indexer`.

    Returns:
        [T, H, V] in the type of q. A query with no keys gives zeros.
    """
    check_float(q=q, k=k, v=v)
    (tokens, heads, size), (groups, width) = q.shape, v.shape[-2:]
    require(
        groups > 0 and heads % groups == 0, f"q has {heads} heads, which {groups} heads of k do not divide"
    )
    paged = is_paged(cu_seqlens_q=cu_seqlens_q, seqlens_k=seqlens_k, block_table=block_table)
    require(k.ndim == 3 + paged, "k must be [pages, page, Hkv, D] if paged, else [S, Hkv, D]")
    require(v.shape[1:-2] == k.shape[1:-2], "v must have the pages of k")
    batch = describe_batch(tokens, k, "k", (cu_seqlens_q, seqlens_k, block_table), causal)
    factor = max(size, 1) ** -0.5 if scale is None else scale

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        queries, keys = q.shape[0], k.shape[0]
        logits = tw.einsum("tgjd,sgd->gtjs", q.reshape(queries, groups, heads // groups, size), k) * factor
        visible = tw.arange(keys) <= tw.arange(queries)[:, None, None] + (keys - queries) if causal else None
        out = tw.einsum("gtjs,sgv->tgjv", rounding_for(q, v)(tw.softmax(logits, where=visible)), v)
        return out.astype(q.dtype).reshape(queries, heads, width)

    if batch is None:
        return attend(q, k, v)
    out = tw.empty((tokens, heads, width), q.dtype)
    for b in tw.parallel(batch.block_table.shape[0]):
        lo, hi = batch.cu_seqlens_q[b], batch.cu_seqlens_q[b + 1]
        if lo < hi:
            out[lo:hi] = attend(q[lo:hi], rows_of(b, k, batch), rows_of(b, v, batch))
    return out
