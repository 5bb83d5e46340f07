"""The compressor of DeepSeek-V4 and GLM-5.3, which pools groups of tokens into entries, and its indexer."""

from typing import Annotated

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import check_counts, check_float, check_integer, check_unused, require
from tilewright.ops._paging import Requests, describe_entries, entries_of, is_paged
from tilewright.ops._precision import working_type
from tilewright.ops._rings import Rings
from tilewright.ops._slots import Slots


@tw.jit(dynamic="t n b b1")
def compress(
    kv: Annotated[Tensor, "t c"],
    gate: Annotated[Tensor, "t c"],
    bias: Annotated[Tensor, "ratio c"],
    *,
    overlap: bool = False,
    tails: Annotated[Tensor, "n kept both"] | None = None,
    slots: Annotated[Tensor, "b ..."] | None = None,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    accepted: Annotated[Tensor, "b"] | None = None,
) -> Tensor:
    """Entry e pools the R tokens from position e R on, with a softmax over those tokens for each channel:

        entry[e] = Σ_j softmax_j(gate[e R + j] + bias[j]) * kv[e R + j]

    With `overlap` it pools 2 R rows of C / 2 channels: the first half of the channels of the group before,
    if there is one, and the second half of its own group's.

    Args:
        kv, gate: [T, C]. By default they are one whole sequence.
        bias: [R, C].
        tails: [slots, R, 2 C], or with 2 R rows for `overlap`: the pool in which each request keeps its last
            rows of kv and gate. A new request's slot may hold anything.
        slots, accepted: as for `kda_step`, but only a request with no new tokens may have no slot.
        cu_seqlens_q: [B + 1], each request's new tokens.
        seqlens_k: [B], each request's number of tokens, with the new ones.

    Returns:
        [T, C], or [T, C / 2] with `overlap`, in the type of kv. A token's row is the entry that it completes,
        or else zeros. So the entries of a whole sequence are `result[R - 1 :: R]`.
    """
    check_float(kv=kv, gate=gate, bias=bias)
    ratio, channels = bias.shape
    require(ratio > 0, "bias must have a row for each token of a group")
    require(not overlap or channels % 2 == 0, f"overlap needs an even number of channels, not {channels}")
    is_paged(tails=tails, slots=slots, cu_seqlens_q=cu_seqlens_q, seqlens_k=seqlens_k)
    if tails is None or slots is None or seqlens_k is None:
        check_unused("slots", accepted=accepted)
        stop, lead = kv.shape[0] // ratio * ratio, ((ratio * overlap, 0), (0, 0))
        out = tw.zeros((kv.shape[0], channels // (1 + overlap)), kv.dtype)
        out[ratio - 1 :: ratio] = _pool(tw.pad(kv[:stop], lead), tw.pad(gate[:stop], lead), bias, overlap, 0)
        return out
    shape = ratio * (1 + overlap), 2 * channels
    require(tails.shape[1:] == shape, f"tails must be [slots, {shape[0]}, {shape[1]}]")
    return compress_in_pool(
        kv, gate, bias, overlap, checked_rings(tails, "tails", kv, slots, cu_seqlens_q, seqlens_k, accepted)
    )


def checked_rings(
    pool: Tensor,
    name: str,
    new: Tensor,
    slots: Tensor,
    cu_seqlens_q: Tensor | None,
    seqlens_k: Tensor,
    accepted: Tensor | None,
) -> Rings:
    check_float(**{name: pool})
    check_integer(seqlens_k=seqlens_k)
    requests = Slots.checked(slots, cu_seqlens_q, accepted, new.shape[0], pool, name)
    for b in range(slots.shape[0]):
        lo, hi = requests.tokens(b)
        if lo < hi:
            assert not requests.is_padding(b), f"request {b} has tokens, but no slot"
            assert seqlens_k[b] >= hi - lo, f"seqlens_k holds {seqlens_k[b]}, too few for the queries"
    return Rings(pool, requests, seqlens_k)


def compress_in_pool(kv: Tensor, gate: Tensor, bias: Tensor, overlap: bool, tails: Rings) -> Tensor:
    ratio, channels = bias.shape
    out = tw.zeros((kv.shape[0], channels // (1 + overlap)), kv.dtype)
    both = kv.dtype if kv.dtype == gate.dtype else working_type(kv, gate)
    for b in tw.parallel(tails.lengths.shape[0]):
        lo, hi = tails.requests.tokens(b)
        length = tails.lengths[b]
        past = length - (hi - lo)
        first, groups = past // ratio, length // ratio - past // ratio
        if groups > 0:
            start, stop = (first - overlap) * ratio, hi - length % ratio
            rows = tw.empty(((groups + overlap) * ratio, 2 * channels), both)
            tails.recall(b, start, rows[: past - start])
            rows[past - start :, :channels], rows[past - start :, channels:] = kv[lo:stop], gate[lo:stop]
            closing = lo + ratio - 1 - past % ratio
            out[closing:stop:ratio] = _pool(rows[:, :channels], rows[:, channels:], bias, overlap, first)
        tails.remember(b, kv, gate)
    return out


def _pool(kv: Tensor, gate: Tensor, bias: Tensor, overlap: bool, first: int | Tensor) -> Tensor:
    """The entries from `first` on. With `overlap`, the rows start one group before it."""
    ratio, channels = bias.shape
    kv, gate = (x.reshape(x.shape[0] // ratio, ratio, channels) for x in (kv, gate))
    gate = gate + bias
    if not overlap:
        return (tw.softmax(gate, axis=1) * kv).sum(axis=1)
    half = channels // 2
    kv, gate = (tw.concatenate([x[:-1, :, :half], x[1:, :, half:]], axis=1) for x in (kv, gate))
    exists = ((tw.arange(kv.shape[0])[:, None] + first > 0) | (tw.arange(2 * ratio) >= ratio))[..., None]
    return (tw.softmax(gate, axis=1, where=exists) * kv).sum(axis=1, where=exists)


@tw.jit(dynamic="t n b b1 width")
def store_entries(
    entries: Annotated[Tensor, "t d"],
    cache: Annotated[Tensor, "n page d"],
    *,
    ratio: int,
    cu_seqlens_q: Annotated[Tensor, "b1"],
    seqlens_k: Annotated[Tensor, "b"],
    block_table: Annotated[Tensor, "b width"],
) -> None:
    """Writes the rows of the tokens that complete a group, as `compress` gives them, to a paged cache.

    Entry e of request b goes to `cache[block_table[b, e // page], e % page]`. seqlens_k counts tokens.
    """
    check_float(entries=entries, cache=cache)
    batch = describe_entries(entries.shape[0], cache, "cache", ratio, cu_seqlens_q, seqlens_k, block_table)
    page = cache.shape[1]
    for b in tw.parallel(batch.block_table.shape[0]):
        lo, hi, length = batch.cu_seqlens_q[b], batch.cu_seqlens_q[b + 1], batch.seqlens_k[b]
        for e in range((length - (hi - lo)) // ratio, length // ratio):
            cache[batch.block_table[b, e // page], e % page] = entries[hi - length + (e + 1) * ratio - 1]


@tw.jit(dynamic="t n b b1 width")
def compressed_indexer(
    q: Annotated[Tensor, "t h d"],
    k: Annotated[Tensor, "n ... d"],
    weights: Annotated[Tensor, "t h"],
    *,
    ratio: int,
    topk: int,
    cu_seqlens_q: Annotated[Tensor, "b1"] | None = None,
    seqlens_k: Annotated[Tensor, "b"] | None = None,
    block_table: Annotated[Tensor, "b width"] | None = None,
) -> Tensor:
    """`lightning_indexer` over entries of `ratio` tokens each. Position p sees the first (p + 1) // ratio.

    Args:
        q, weights: [T, H, D] and [T, H]. By default they are one whole sequence.
        k: its entries [T // ratio, D], or a paged cache [pages, page, D] that `store_entries` has written.
        cu_seqlens_q, seqlens_k, block_table: as for `store_entries`.

    Returns:
        int32 [T, topk]: the numbers of entries, ascending, then -1.
    """
    check_float(q=q, k=k, weights=weights)
    check_counts(ratio=ratio, topk=topk)
    if not is_paged(cu_seqlens_q=cu_seqlens_q, seqlens_k=seqlens_k, block_table=block_table):
        return _best_entries(q, whole_entries(k, "k", q.shape[0], ratio), weights, 0, ratio, topk)
    batch = describe_entries(q.shape[0], k, "k", ratio, cu_seqlens_q, seqlens_k, block_table)
    return select_entries(q, k, weights, ratio, topk, batch)


def whole_entries(entries: Tensor, name: str, tokens: tw.Int, ratio: int) -> Tensor:
    require(entries.ndim == 2, f"{name} must be [pages, page, D] if paged, else [T // ratio, D]")
    count = tokens // ratio
    assert entries.shape[0] == count, f"{name} has {entries.shape[0]} rows, but {tokens} tokens make {count}"
    return entries


def select_entries(q: Tensor, k: Tensor, weights: Tensor, ratio: int, topk: int, batch: Requests) -> Tensor:
    indices = tw.empty((q.shape[0], topk), tw.int32)
    for b in tw.parallel(batch.block_table.shape[0]):
        lo, hi = batch.cu_seqlens_q[b], batch.cu_seqlens_q[b + 1]
        if lo < hi:
            keys, past = entries_of(b, k, ratio, batch), batch.seqlens_k[b] - (hi - lo)
            indices[lo:hi] = _best_entries(q[lo:hi], keys, weights[lo:hi], past, ratio, topk)
    return indices


def is_complete(queries: tw.Int, entries: tw.Int, past: int | Tensor, ratio: int) -> Tensor:
    """[queries, entries]: whether the entry's last token is the query's, or an earlier one."""
    return tw.arange(entries) * ratio + (ratio - 1) <= tw.arange(queries)[:, None] + past


def _best_entries(q: Tensor, k: Tensor, weights: Tensor, past: int | Tensor, ratio: int, topk: int) -> Tensor:
    score = (tw.relu(q @ k.T) * weights[:, :, None]).sum(axis=1)
    visible = is_complete(q.shape[0], k.shape[0], past, ratio)
    return tw.topk(score, topk, sorted=False, where=visible).indices
