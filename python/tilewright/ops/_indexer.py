"""DeepSeek's Lightning Indexer."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import QUANTIZED, check_float, require
from tilewright.ops._paging import Batch, Cache, describe, rows_of


@tw.jit(dynamic="t n b b1 width")
def lightning_indexer(
    q: Annotated[Tensor, "t h d"],
    k: Annotated[Tensor, "n ... d"],
    weights: Annotated[Tensor, "t h"],
    *,
    topk: int = 2048,
    causal: bool = True,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    q_scale: Annotated[Tensor, "t h"] | None = None,
    k_scale: Annotated[Tensor, "n ..."] | None = None,
) -> Tensor:
    """For each query, the positions of the `topk` keys with the highest scores.

        score[t, s] = k_scale[s] * Σ_h weights[t, h] * q_scale[t, h] * relu(q[t, h] · k[s])

    Args:
        q: [T, H, D].
        k: [S, D] for one sequence, or [pages, page, D].
        weights: [T, H], of either sign.
        causal: a request's queries are its last tokens, and see no later key: query i of Lq sees
            Lk - Lq + i + 1 keys.
        cu_seqlens_q: [B + 1]. Request b has the queries from cu_seqlens_q[b] to cu_seqlens_q[b + 1].
        seqlens_k: [B], each request's number of keys.
        block_table: [B, max_pages], each request's pages in order. It goes with the two above.
        q_scale: [T, H], if q is quantised and its scales are not already in the weights.
        k_scale: [S] or [pages, page], for int8 or FP8 keys.

    Returns:
        int32 [T, topk]: positions within the sequence, ascending, then -1. Ties go to the earlier key.
    """
    cache = Cache(k, k_scale, "k", "k_scale")
    check_float(weights=weights, **{} if q.dtype in QUANTIZED else {"q": q})
    batch = describe(q.shape[0], cache, cu_seqlens_q, seqlens_k, block_table, causal)
    return select(q, weights if q_scale is None else weights * q_scale, cache, batch, topk, causal)


def select(q: Tensor, weights: Tensor, cache: Cache, batch: Batch | None, topk: int, causal: bool) -> Tensor:
    require(isinstance(topk, int) and topk >= 0, f"topk must be an integer of 0 or more, not {topk!r}")

    def best_keys(q: Tensor, weights: Tensor, k: Tensor, k_scale: Tensor | None) -> Tensor:
        score = (tw.relu(q @ k.T) * weights[:, :, None]).sum(axis=1)
        score = score if k_scale is None else score * k_scale
        queries, keys = score.shape
        visible = tw.arange(keys) <= tw.arange(queries)[:, None] + (keys - queries) if causal else None
        return tw.topk(score, topk, sorted=False, where=visible).indices

    if batch is None:
        return best_keys(q, weights, cache.rows, cache.scale)
    indices = tw.empty((q.shape[0], topk), tw.int32)
    for b in tw.parallel(batch.block_table.shape[0]):
        lo, hi = batch.cu_seqlens_q[b], batch.cu_seqlens_q[b + 1]
        if lo < hi:
            k_scale = None if cache.scale is None else rows_of(b, cache.scale, batch)
            indices[lo:hi] = best_keys(q[lo:hi], weights[lo:hi], rows_of(b, cache.rows, batch), k_scale)
    return indices
