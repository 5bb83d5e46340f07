"""DeepSeek Sparse Attention from end to end."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_same, require
from tilewright.ops._indexer import select
from tilewright.ops._paging import Batch, Cache, describe, find_rows
from tilewright.ops._prologs import project_indexer, project_mla
from tilewright.ops._rotary import Layout
from tilewright.ops._sparse_attention import attend

_TOKENS_AT_ONCE = 1024


@tw.jit(dynamic="t n b b1 width")
def indexer_attention(
    x: Annotated[Tensor, "t hidden"],
    q_a_proj: Annotated[Tensor, "q_rank hidden"],
    q_a_norm: Annotated[Tensor, "q_rank"],
    q_b_proj: Annotated[Tensor, "q_heads q_rank"],
    kv_a_proj: Annotated[Tensor, "row hidden"],
    kv_a_norm: Annotated[Tensor, "kv_rank"],
    kv_b_proj: Annotated[Tensor, "kv_heads kv_rank"],
    q_proj: Annotated[Tensor, "index_q q_rank"],
    k_proj: Annotated[Tensor, "d hidden"],
    k_norm: Annotated[Tensor, "d"],
    k_norm_bias: Annotated[Tensor, "d"],
    weights_proj: Annotated[Tensor, "h hidden"],
    kv_cache: Annotated[Tensor, "n ... row"],
    k_cache: Annotated[Tensor, "n ... d"],
    *,
    heads: int,
    frequencies: Annotated[Tensor, "pairs"],
    scale: tw.Float,
    topk: int = 2048,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    kv_scale: Annotated[Tensor, "n ..."] | None = None,
    k_scale: Annotated[Tensor, "n ..."] | None = None,
    rope_layout: Layout = "interleaved",
    indexer_rope_layout: Layout = "half",
    hadamard: bool | None = None,
    eps: float = 1e-6,
    return_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Both prologs, the indexer and sparse attention as one kernel, for prefill, decode and draft tokens.

        q, q_latent      = mla_prolog(x, q_a_proj, ..., kv_b_proj, kv_cache)
        q_index, weights = indexer_prolog(x, q_latent, q_proj, ..., weights_proj, k_cache)
        indices          = lightning_indexer(q_index, k_cache, weights)
        out              = sparse_attention(q, kv_cache, indices, v_dim=C)

    Each argument means what it does there. The caches share one block table, and a token enters them
    before it is scored.

    Returns:
        out [T, heads, C] in the type of x; with `return_indices`, also the int32 indices [T, topk].
    """
    kv, k = Cache(kv_cache, kv_scale, "kv_cache", "kv_scale"), Cache(k_cache, k_scale, "k_cache", "k_scale")
    batch = describe(x.shape[0], kv, cu_seqlens_q, seqlens_k, block_table)
    k.check(block_table=block_table)
    check_same(k_cache.shape[:-1], kv_cache.shape[:-1], "k_cache must have the rows and pages of kv_cache")
    tokens, rank = x.shape[0], len(kv_a_norm)

    def layer(x: Tensor, kv: Cache, k: Cache, batch: Batch | None) -> tuple[Tensor, Tensor]:
        with tw.label("MLA prolog"):
            inputs = [q_a_proj, q_a_norm, q_b_proj, kv_a_proj, kv_a_norm, kv_b_proj]
            q, q_latent = project_mla(x, inputs, kv, batch, heads, (frequencies, rope_layout), eps)
        with tw.label("indexer prolog"):
            inputs = [x, q_latent, q_proj, k_proj, k_norm, k_norm_bias, weights_proj]
            turn = frequencies, indexer_rope_layout
            q_index, weights = project_indexer(inputs, k, batch, turn, hadamard, eps)
        with tw.label("indexer"):
            indices = select(q_index, weights, k, batch, topk, causal=True)
        with tw.label("attention"):
            slots = find_rows(indices, kv_cache, batch.request, batch.block_table)[1] if batch else indices
            return attend(q, kv, slots, scale, rank)[0], indices

    require(isinstance(topk, int) and topk >= 0, f"topk must be an integer of 0 or more, not {topk!r}")
    out = tw.empty((tokens, max(heads, 0), rank), x.dtype)
    indices = tw.empty((tokens, topk), tw.int32) if return_indices else None
    # No token needs a later one, so a long prompt goes in pieces, and the workspace holds only one.
    for first in range(0, tokens, _TOKENS_AT_ONCE):
        last = min(first + _TOKENS_AT_ONCE, tokens)
        if batch is None:
            seen = kv_cache.shape[0] - tokens + last
            piece, chosen = layer(x[first:last], kv.first(seen), k.first(seen), None)
        else:
            piece, chosen = layer(x[first:last], kv, k, batch.between(first, last))
        with tw.label("attention"):
            out[first:last] = piece
        if indices is not None:
            indices[first:last] = chosen
    return out if indices is None else (out, indices)
