"""Dense attention over a cache of latent rows (MLA)."""

from typing import Annotated, Any, cast

import tilewright as tw
from tilewright import Tensor
from tilewright.formats import Weight
from tilewright.ops._attention import attention
from tilewright.ops._checks import check_float, require
from tilewright.ops._linear import times
from tilewright.ops._paging import Cache, describe, rows_of
from tilewright.ops._projections import absorb, projection, values_of


@tw.jit(dynamic="t n b b1 width")
def latent_attention(
    q: Annotated[Tensor, "t h d"],
    kv: Annotated[Tensor, "n ... row"],
    kv_b_proj: Annotated[Tensor, "kv_heads kv_rank"] | Weight,
    *,
    scale: tw.Float | None = None,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    kv_b_proj_scale: Tensor | None = None,
) -> Tensor:
    """Causal `attention` to the keys and values that each cached row [c; r] stands for.

        key_h = [UK_h c; r]    value_h = UV_h c    where [UK_h; UV_h] are head h's rows of kv_b_proj

    A request with many queries makes those. For one with few, UK moves to the queries and UV to the result.

    Args:
        q: [T, H, N + R].
        kv: [S, C + R] for one sequence, or [pages, page, C + R]. It already holds the new tokens.
        kv_b_proj: [H * (N + V), C]: a tensor, or a weight from `tw.formats`.
        scale: by default, 1 / sqrt(N + R).
        cu_seqlens_q, seqlens_k, block_table: as for `lightning_indexer`.
        kv_b_proj_scale: for int8 or FP8 weights, the `w_scale` of `linear`.

    Returns:
        [T, H, V] in the type of q.
    """
    check_float(q=q, kv=kv)
    up = projection("kv_b", kv_b_proj, kv_b_proj_scale)
    require(up.values.ndim == 2, "kv_b_proj must be one matrix, not a stack of them")
    (tokens, heads, size), (outputs, rank) = q.shape, up.values.shape
    rotated = kv.shape[-1] - rank
    plain = size - rotated
    require(0 <= rotated <= size, f"a row of kv must have from {rank} to {rank + size} items")
    require(
        heads > 0 and outputs % heads == 0 and outputs // heads > plain,
        f"kv_b_proj must have more than {plain} rows for each of {heads} heads",
    )
    batch = describe(tokens, Cache(kv, None, "kv", "a scale"), cu_seqlens_q, seqlens_k, block_table)
    each, factor = outputs // heads, max(size, 1) ** -0.5 if scale is None else scale
    # For each head and key, expanding takes rank * each products, and then saves 2 * rank - each a query.
    many = max(rank * each // max(2 * rank - each, 1), 2)

    def span(b: Any) -> tuple[Any, Any]:
        return (0, tokens) if batch is None else (batch.cu_seqlens_q[b], batch.cu_seqlens_q[b + 1])

    def rows(b: Any) -> Tensor:
        return kv if batch is None else rows_of(b, kv, batch)

    def expanded(q: Tensor, cached: Tensor) -> Tensor:
        keys = cached.shape[0]
        both = times(cached[:, :rank], up).astype(q.dtype).reshape(keys, heads, each)
        k = tw.empty((keys, heads, size), q.dtype)
        k[..., :plain], k[..., plain:] = both[..., :plain], cached[:, None, rank:]
        return cast(Tensor, attention(q, k, both[..., plain:], scale=factor))

    requests, has_few = 1 if batch is None else batch.block_table.shape[0], False
    for b in range(requests):
        lo, hi = span(b)
        has_few = has_few or 0 < hi - lo < many
    out = tw.empty((tokens, heads, each - plain), q.dtype)
    if has_few:  # all at once, so that they read the weights once
        absorbed = tw.concatenate([absorb(q[..., :plain], up, q), q[..., plain:]], axis=-1)
        u = tw.empty((tokens, heads, rank), q.dtype)
        for b in tw.parallel(requests):
            lo, hi = span(b)
            if hi - lo >= many:
                u[lo:hi] = 0
            elif lo < hi:
                k = rows(b)[:, None]
                u[lo:hi] = attention(absorbed[lo:hi], k, k[..., :rank], scale=factor)
        out[...] = values_of(u, up, plain)
    for b in range(requests):
        lo, hi = span(b)
        if hi - lo >= many:
            out[lo:hi] = expanded(q[lo:hi], rows(b))
    return out
