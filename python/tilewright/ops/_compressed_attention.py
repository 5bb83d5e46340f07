"""DeepSeek-V4's attention: to a window of recent tokens, to entries that pool older ones, and to a sink."""

import math
from typing import Annotated, Any, NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import (
    check_counts,
    check_float,
    check_integer,
    check_items,
    check_unused,
    require,
)
from tilewright.ops._compression import checked_rings, is_complete, whole_entries
from tilewright.ops._paging import Requests, describe_entries, entries_of, is_paged
from tilewright.ops._precision import rounding_for
from tilewright.ops._rings import Rings


class Entries(NamedTuple):
    rows: Tensor
    ratio: int
    indices: Tensor | None  # [T, K], or None for all that are complete


@tw.jit(dynamic="t n pool b b1 width")
def compressed_attention(
    q: Annotated[Tensor, "t h d"],
    kv: Annotated[Tensor, "t d"],
    entries: Annotated[Tensor, "n ... d"] | None = None,
    *,
    window: int,
    ratio: int | None = None,
    indices: Annotated[Tensor, "t topk"] | None = None,
    sinks: Annotated[Tensor, "h"] | None = None,
    scale: tw.Float | None = None,
    recent: Annotated[Tensor, "pool kept d"] | None = None,
    slots: Annotated[Tensor, "b ..."] | None = None,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
    accepted: Annotated[Tensor, "b"] | None = None,
) -> Tensor:
    """One softmax over the last `window` rows of kv, some entries and a sink. A row is both key and value.

        z[s]      = scale * q[t, h] · row[s]
        out[t, h] = Σ_s exp(z[s]) * row[s] / (Σ_s exp(z[s]) + exp(sinks[h]))

    Args:
        q, kv: [T, H, D] and [T, D]. By default they are one whole sequence.
        entries: its entries [T // ratio, D], or a paged cache that `store_entries` has written. Without
            them, this is attention to the window alone.
        ratio: the number of tokens that an entry pools.
        indices: [T, K], the entries that each query sees, as `compressed_indexer` gives them. -1 names none.
            By default, position p sees the first (p + 1) // ratio.
        scale: by default, 1 / sqrt(D).
        recent: [slots, window, D]: the pool in which each request keeps its last rows of kv. This call adds
            the new ones. A new request's slot may hold anything.
        slots, accepted: as for `compress`.
        cu_seqlens_q, seqlens_k, block_table: as for `store_entries`. Only entries need block_table.

    Returns:
        [T, H, D] in the type of q.
    """
    floats = {"entries": entries, "sinks": sinks}
    check_float(q=q, kv=kv, **{name: x for name, x in floats.items() if x is not None})
    if entries is None:
        check_unused("entries", indices=indices, block_table=block_table)
    elif ratio is None:
        raise TypeError("entries needs ratio, the number of tokens that each one pools")
    ratio = 1 if ratio is None else ratio
    check_counts(window=window, ratio=ratio)
    tokens, factor = q.shape[0], max(q.shape[2], 1) ** -0.5 if scale is None else scale
    table = {} if entries is None else {"block_table": block_table}
    is_paged(recent=recent, slots=slots, cu_seqlens_q=cu_seqlens_q, seqlens_k=seqlens_k, **table)
    if recent is None or slots is None or cu_seqlens_q is None or seqlens_k is None:
        check_unused("slots", accepted=accepted)
        older = None
        if entries is not None:
            older = Entries(whole_entries(entries, "entries", tokens, ratio), ratio, indices)
            _check_indices(indices, tokens // ratio)
        return _attend(q, kv, older, 0, window, sinks, factor)
    require(recent.shape[1] == window, f"recent must have {window} rows in a slot, not {recent.shape[1]}")
    rings = checked_rings(recent, "recent", kv, slots, cu_seqlens_q, seqlens_k, accepted)
    if entries is None:
        return attend_in_pool(q, kv, rings, None, sinks, factor)
    batch = describe_entries(tokens, entries, "entries", ratio, cu_seqlens_q, seqlens_k, block_table)
    if indices is not None:
        for b in range(slots.shape[0]):
            _check_indices(indices[cu_seqlens_q[b] : cu_seqlens_q[b + 1]], seqlens_k[b] // ratio)
    return attend_in_pool(q, kv, rings, (Entries(entries, ratio, indices), batch), sinks, factor)


def _check_indices(indices: Tensor | None, count: tw.Int | Tensor) -> None:
    if indices is not None:
        check_integer(indices=indices)
        check_items(indices, (indices < -1) | (indices >= count), "indices", "the sequence has no such entry")


def attend_in_pool(
    q: Tensor,
    kv: Tensor,
    recent: Rings,
    paged: tuple[Entries, Requests] | None,
    sinks: Tensor | None,
    scale: tw.Float | float,
) -> Tensor:
    out, window = tw.empty_like(q), len(recent.pool[0])
    for b in tw.parallel(recent.lengths.shape[0]):
        lo, hi = recent.requests.tokens(b)
        if lo < hi:
            past = recent.lengths[b] - (hi - lo)
            kept: Any = min(past, window - 1)
            rows = tw.empty((kept + hi - lo, kv.shape[1]), kv.dtype)
            recent.recall(b, past - kept, rows[:kept])
            rows[kept:] = kv[lo:hi]
            older = None if paged is None else _own_entries(b, *paged)
            out[lo:hi] = _attend(q[lo:hi], rows, older, past, window, sinks, scale)
            recent.remember(b, kv)
    return out


def _own_entries(b: tw.Int, entries: Entries, batch: Requests) -> Entries:
    cache, ratio, indices = entries
    if indices is None:
        return Entries(entries_of(b, cache, ratio, batch), ratio, None)
    own, page = indices[batch.cu_seqlens_q[b] : batch.cu_seqlens_q[b + 1]], cache.shape[1]
    pages = tw.take(batch.block_table[b], tw.where(own >= 0, own // page, -1), axis=0, fill=0)
    rows = tw.where(own >= 0, pages.astype(tw.int64) * page + own % page, -1)
    return Entries(cache.reshape(-1, cache.shape[2]), ratio, rows)


def _attend(
    q: Tensor,
    rows: Tensor,
    older: Entries | None,
    past: int | Tensor,
    window: int,
    sinks: Tensor | None,
    scale: tw.Float | float,
) -> Tensor:
    """`rows` end with the queries' own, and `past` is the position of the first query."""

    def part(rows: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        logits, visible = q @ rows.mT * scale, visible[:, None]
        p = rounding_for(q, rows)(tw.softmax(logits, where=visible))
        return p @ rows, tw.logsumexp(logits, axis=-1, where=visible)

    queries, keys = q.shape[0], rows.shape[0]
    key, query = tw.arange(keys), tw.arange(queries)[:, None] + (keys - queries)
    parts = [part(rows, (key <= query) & (key > query - window))]
    if older is not None and older.indices is None:
        parts.append(part(older.rows, is_complete(queries, older.rows.shape[0], past, older.ratio)))
    elif older is not None and older.indices is not None:
        parts.append(part(tw.take(older.rows, older.indices, axis=0, fill=0), older.indices >= 0))
    totals = [lse for _, lse in parts] + [-math.inf if sinks is None else sinks]
    peak = tw.maximum(tw.maximum(totals[0], totals[-2]), totals[-1])
    weights = [tw.exp(total - peak) for total in totals]
    whole = sum(weights[1:], weights[0])
    first, *rest = (
        out * (weight / whole)[..., None] for (out, _), weight in zip(parts, weights, strict=False)
    )
    return sum(rest, first).astype(q.dtype)
