"""Attention to every key, or to every earlier one."""

from typing import Annotated, cast

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_counts, check_float, require
from tilewright.ops._paging import Batch, Requests, describe_batch, is_paged, rows_of
from tilewright.ops._precision import rounding_for, working_type


@tw.jit(dynamic="t n b b1 width biased")
def attention(
    q: Annotated[Tensor, "t h d"],
    k: Annotated[Tensor, "n ... kv_heads d"],
    v: Annotated[Tensor, "n ... kv_heads v_dim"],
    *,
    causal: bool = True,
    scale: tw.Float | None = None,
    window: int | None = None,
    soft_cap: tw.Float | None = None,
    alibi_slopes: Annotated[Tensor, "h"] | None = None,
    bias: Annotated[Tensor, "t bias_heads biased"] | None = None,
    sinks: Annotated[Tensor, "h"] | None = None,
    return_lse: bool = False,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """out[t, h] = Σ_s exp(z[s] - lse[t, h]) * v[s, g], where g = h // (H / Hkv).

        z[s]      = cap(scale * q[t, h] · k[s, g]) - alibi_slopes[h] * |p - s| + bias[t, h, s]
        lse[t, h] = log(Σ_s exp(z[s]) + exp(sinks[h]))

    A request's queries are its last tokens: query i of Lq is at position p = Lk - Lq + i.

    Args:
        q: [T, H, D].
        k, v: [S, Hkv, D] and [S, Hkv, V] for one sequence, or with [pages, page] in place of S. v may be
            a slice of k, as it is in latent attention.
        causal: a query sees no key after its position.
        scale: by default, 1 / sqrt(D).
        window: a query sees only the keys with |p - s| < window.
        soft_cap: cap(x) = soft_cap * tanh(x / soft_cap).
        alibi_slopes, sinks: [H].
        bias: [T, H or 1, at least the most keys of a request].
        return_lse: whether to return lse too.
        cu_seqlens_q, seqlens_k, block_table: as for `lightning_indexer`.

    Returns:
        [T, H, V] in the type of q, and maybe lse, [T, H] in float32 or float64. A query with no keys gives
        zeros.
    """
    _check_options(q, k, v, window, soft_cap, alibi_slopes=alibi_slopes, bias=bias, sinks=sinks)
    tokens, heads, _ = q.shape
    if bias is not None:
        require(bias.shape[1] == 1 or bias.shape[1] == heads, f"bias must have 1 or {heads} heads")
    paged = is_paged(cu_seqlens_q=cu_seqlens_q, seqlens_k=seqlens_k, block_table=block_table)
    require(k.ndim == 3 + paged, "k must be [pages, page, Hkv, D] if paged, else [S, Hkv, D]")
    require(v.shape[1:-2] == k.shape[1:-2], "v must have the pages of k")
    batch = describe_batch(tokens, k, "k", (cu_seqlens_q, seqlens_k, block_table), causal)
    options = causal, scale, window, soft_cap, alibi_slopes, bias, sinks, return_lse
    return _attention(q, k, v, batch, *options)


@tw.jit(dynamic="t n b b1 width")
def paged_attention(
    q: Annotated[Tensor, "t h d"],
    k: Annotated[Tensor, "n page kv_heads d"],
    v: Annotated[Tensor, "n page kv_heads v_dim"],
    cu_seqlens_q: Annotated[Tensor, "b1"],
    seqlens_k: Annotated[Tensor, "b"],
    block_table: Annotated[Tensor, "b width"],
    *,
    scale: tw.Float | None = None,
    window: int | None = None,
    soft_cap: tw.Float | None = None,
    alibi_slopes: Annotated[Tensor, "h"] | None = None,
    sinks: Annotated[Tensor, "h"] | None = None,
) -> Tensor:
    """Causal `attention` for a layer of a program that has called `check_batch`.

    The checks are serial code, so in each layer they would end the graph of tasks.
    """
    _check_options(q, k, v, window, soft_cap, alibi_slopes=alibi_slopes, sinks=sinks)
    batch = Requests(cu_seqlens_q, seqlens_k, block_table)
    out = _attention(q, k, v, batch, True, scale, window, soft_cap, alibi_slopes, None, sinks, False)
    return cast(Tensor, out)


def _check_options(
    q: Tensor, k: Tensor, v: Tensor, window: int | None, soft_cap: tw.Float | None, **terms: Tensor | None
) -> None:
    check_float(q=q, k=k, v=v, **{name: x for name, x in terms.items() if x is not None})
    heads, groups = q.shape[1], v.shape[-2]
    require(
        groups > 0 and heads % groups == 0, f"q has {heads} heads, which {groups} heads of k do not divide"
    )
    if window is not None:
        check_counts(window=window)
    if soft_cap is not None:
        require(soft_cap > 0, "soft_cap must be positive")


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    batch: Batch | Requests | None,
    causal: bool,
    scale: tw.Float | None,
    window: int | None,
    soft_cap: tw.Float | None,
    alibi_slopes: Tensor | None,
    bias: Tensor | None,
    sinks: Tensor | None,
    return_lse: bool,
) -> Tensor | tuple[Tensor, Tensor]:
    (tokens, heads, size), (groups, width) = q.shape, v.shape[-2:]
    factor = max(size, 1) ** -0.5 if scale is None else scale
    each = heads // groups

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> list[Tensor]:
        queries, keys = q.shape[0], k.shape[0]
        if bias is not None:
            assert keys <= bias.shape[2], f"bias has {bias.shape[2]} columns, too few for {keys} keys"
            keys = min(keys, bias.shape[2])  # so that the assertion is what fails
            k, v, bias = k[:keys], v[:keys], bias[..., :keys]

        if window is not None:  # no query sees the keys before these
            first = max(keys - queries - window + 1, 0)
            k, v, bias = k[first:], v[first:], None if bias is None else bias[..., first:]
            keys = k.shape[0]
        logits = tw.einsum("tgjd,sgd->gtjs", q.reshape(queries, groups, each, size), k) * factor
        if soft_cap is not None:
            logits = soft_cap * tw.tanh(logits / soft_cap)
        if alibi_slopes is not None:
            key, query = _positions(queries, keys)
            logits -= alibi_slopes.reshape(groups, 1, each, 1) * tw.abs(query - key)
        if bias is not None:
            by_head = tw.broadcast_to(bias, (queries, heads, keys)).reshape(queries, groups, each, keys)
            logits += by_head.swapaxes(0, 1)
        visible = _visible(queries, keys, causal, window)
        out = tw.einsum("gtjs,sgv->tgjv", rounding_for(q, v)(tw.softmax(logits, where=visible)), v)
        if sinks is None and not return_lse:
            return [out.astype(q.dtype).reshape(queries, heads, width)]
        lse = tw.logsumexp(logits, axis=-1, where=visible).swapaxes(0, 1)
        if sinks is not None:
            share, lse = _with_sink(lse, sinks.reshape(groups, each))
            out *= share[..., None]
        out = out.astype(q.dtype).reshape(queries, heads, width)
        return [out, lse.reshape(queries, heads)] if return_lse else [out]

    if batch is None:
        results = attend(q, k, v, bias)
    else:
        results = [tw.empty((tokens, heads, width), q.dtype)]
        results += [tw.empty((tokens, heads), working_type(q, k))] if return_lse else []
        for b in tw.parallel(batch.block_table.shape[0]):
            lo, hi = batch.cu_seqlens_q[b], batch.cu_seqlens_q[b + 1]
            if lo < hi:
                own = None if bias is None else bias[lo:hi]
                parts = attend(q[lo:hi], rows_of(b, k, batch), rows_of(b, v, batch), own)
                for result, part in zip(results, parts, strict=True):
                    result[lo:hi] = part
    return (results[0], results[1]) if return_lse else results[0]


def _positions(queries: tw.Int, keys: tw.Int) -> tuple[Tensor, Tensor]:
    """Of the keys and of the queries, shaped to broadcast against the logits."""
    return tw.arange(keys), tw.arange(queries)[:, None, None] + (keys - queries)


def _visible(queries: tw.Int, keys: tw.Int, causal: bool, window: int | None) -> Tensor | None:
    if window is None and not causal:
        return None
    key, query = _positions(queries, keys)
    if window is None:
        return key <= query
    return (key > query - window) & (key <= query if causal else key < query + window)


def _with_sink(lse: Tensor, sink: Tensor) -> tuple[Tensor, Tensor]:
    """The keys' share of the weight, and the log-sum-exp of the keys and the sink together."""
    margin = tw.where(lse == sink, 0.0, lse - sink)  # both may be -inf
    return tw.sigmoid(margin), tw.maximum(lse, sink) + tw.softplus(-tw.abs(margin))
