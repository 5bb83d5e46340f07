"""DeepSeek Sparse Attention from end to end."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops._checks import check_float, check_same, require
from tilewright.ops._indexer import select
from tilewright.ops._paging import Batch, Cache, describe, find_rows, place_tokens
from tilewright.ops._projections import Indexer, Mla, projection
from tilewright.ops._rotary import Layout, Rotation
from tilewright.ops._sparse_attention import attend

_TOKENS_AT_ONCE = 1024


@tw.jit(dynamic="t n b b1 width")
def indexer_attention(
    x: Annotated[Tensor, "t hidden"],
    q_a_proj: Annotated[Tensor, "q_rank hidden"] | Weight,
    q_a_norm: Annotated[Tensor, "q_rank"],
    q_b_proj: Annotated[Tensor, "q_heads q_rank"] | Weight,
    kv_a_proj: Annotated[Tensor, "row hidden"] | Weight,
    kv_a_norm: Annotated[Tensor, "kv_rank"],
    kv_b_proj: Annotated[Tensor, "kv_heads kv_rank"] | Weight,
    q_proj: Annotated[Tensor, "index_q q_rank"] | Weight,
    k_proj: Annotated[Tensor, "d hidden"] | Weight,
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
    indexer_eps: float | None = None,
    positions: Annotated[Tensor, "t"] | None = None,
    rope_gain: float = 1.0,
    q_a_proj_scale: Tensor | None = None,
    q_b_proj_scale: Tensor | None = None,
    kv_a_proj_scale: Tensor | None = None,
    kv_b_proj_scale: Tensor | None = None,
    q_proj_scale: Tensor | None = None,
    k_proj_scale: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Both prologs, the indexer and sparse attention as one kernel, for prefill, decode and draft tokens.

        q, q_latent      = mla_prolog(x, q_a_proj, ..., kv_b_proj, kv_cache)
        q_index, weights = indexer_prolog(x, q_latent, q_proj, ..., weights_proj, k_cache)
        indices          = lightning_indexer(q_index, k_cache, weights)
        out              = sparse_attention(q, kv_cache, indices, v_dim=C)

    Each argument means what it does there. `indexer_eps` is the indexer's, and `eps` by default. The caches
    share one block table, and all tokens enter them before any is scored.

    Returns:
        out [T, heads, C] in the type of x; with `return_indices`, also the int32 indices [T, topk].
    """
    kv, k = Cache(kv_cache, kv_scale, "kv_cache", "kv_scale"), Cache(k_cache, k_scale, "k_cache", "k_scale")
    batch = describe(x.shape[0], kv, cu_seqlens_q, seqlens_k, block_table)
    k.check(block_table=block_table)
    check_same(k_cache.shape[:-1], kv_cache.shape[:-1], "k_cache must have the rows and pages of kv_cache")
    mla = Mla(
        projection("q_a", q_a_proj, q_a_proj_scale),
        q_a_norm,
        projection("q_b", q_b_proj, q_b_proj_scale),
        projection("kv_a", kv_a_proj, kv_a_proj_scale),
        kv_a_norm,
        projection("kv_b", kv_b_proj, kv_b_proj_scale),
        heads,
        Rotation(frequencies, rope_gain, rope_layout),
        eps,
    )
    indexer = Indexer(
        projection("q", q_proj, q_proj_scale),
        projection("k", k_proj, k_proj_scale),
        k_norm,
        k_norm_bias,
        weights_proj,
        Rotation(frequencies, rope_gain, indexer_rope_layout),
        k_scale is not None if hadamard is None else hadamard,
        eps if indexer_eps is None else indexer_eps,
    )
    check_float(x=x)
    mla.check()
    indexer.check()
    require(isinstance(topk, int) and topk >= 0, f"topk must be an integer of 0 or more, not {topk!r}")
    tokens, rank = x.shape[0], len(kv_a_norm)

    def piece_at(first: int) -> tuple[slice, Cache, Batch | None, Tensor, tuple[Tensor, ...]]:
        """Its tokens, the keys and the batch that they see, their positions, and their rows in the caches."""
        last = min(first + _TOKENS_AT_ONCE, tokens)
        seen = k.first(k_cache.shape[0] - tokens + last) if batch is None else k
        own = None if batch is None else batch.between(first, last)
        given = None if positions is None else positions[first:last]
        return slice(first, last), seen, own, *place_tokens(x[first:last].shape[0], seen.rows, own, given)

    # A long prompt goes in pieces, so that the workspace holds only one. All rows are written first, since a
    # request may share a prefix that a later one of the batch writes.
    for first in range(0, tokens, _TOKENS_AT_ONCE):
        part, _, _, angles, rows = piece_at(first)
        with tw.label("MLA prolog"):
            kv.write(rows, mla.rows(x[part], angles))
        with tw.label("indexer prolog"):
            k.write(rows, indexer.keys(x[part], angles))

    def layer(x: Tensor, positions: Tensor, k: Cache, batch: Batch | None) -> tuple[Tensor, Tensor]:
        with tw.label("MLA prolog"):
            q_latent = mla.latent(x)
            q = mla.queries(q_latent, positions)
        with tw.label("indexer prolog"):
            q_index, weights = indexer.queries(x, q_latent, positions, k)
        with tw.label("indexer"):
            indices = select(q_index, weights, k, batch, topk, causal=True)
        with tw.label("attention"):
            slots = find_rows(indices, kv_cache, batch.request, batch.block_table)[1] if batch else indices
            return attend(q, kv, slots, scale, rank)[0], indices

    out = tw.empty((tokens, heads, rank), x.dtype)
    indices = tw.empty((tokens, topk), tw.int32) if return_indices else None
    for first in range(0, tokens, _TOKENS_AT_ONCE):
        part, seen, own, angles, _ = piece_at(first)
        piece, chosen = layer(x[part], angles, seen, own)
        with tw.label("attention"):
            out[part] = piece
        if indices is not None:
            indices[part] = chosen
    return out if indices is None else (out, indices)
