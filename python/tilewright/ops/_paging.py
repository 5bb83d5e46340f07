"""Ragged batches, whose requests keep their keys in pages of a shared cache."""

from typing import Annotated, NamedTuple

import tilewright as tw
from tilewright import Tensor
from tilewright.ops._checks import (
    check_counts,
    check_integer,
    check_offsets,
    check_same,
    check_scaled,
    require,
)
from tilewright.ops._quantization import quantize

Option = Tensor | None

NO_PAGE = "the cache has no such page"


class Requests(NamedTuple):
    """A batch that was checked elsewhere. A page that does not exist is an error all the same."""

    cu_seqlens_q: Tensor
    seqlens_k: Tensor
    block_table: Tensor


class Batch(NamedTuple):
    """Requests whose description has been checked, so that every page in use exists."""

    cu_seqlens_q: Tensor
    seqlens_k: Tensor  # may hold anything for a request with no queries
    block_table: Tensor
    request: Tensor  # which one each token belongs to

    def between(self, first: int | tw.Int, last: int | tw.Int) -> "Batch":
        """Only these tokens, with the sequences as they are once those have joined them."""
        starts = tw.clip(self.cu_seqlens_q.astype(tw.int64), first, last)
        lengths = self.seqlens_k - self.cu_seqlens_q[1:] + starts[1:]
        return Batch(starts - first, lengths, self.block_table, self.request[first:last])


class Cache(NamedTuple):
    """Rows, their scales if they are quantised, and the names of those two arguments."""

    rows: Tensor
    scale: Option
    name: str
    scale_name: str

    def check(self, **paging: Option) -> None:
        rows, scale, name, scale_name = self
        require(rows.ndim == 2 + is_paged(**paging), f"{name} must be [pages, page, D] if paged, else [S, D]")
        check_scaled(rows, scale, name, scale_name)
        if scale is not None:
            check_same(scale.shape, rows.shape[:-1], f"{scale_name} must have an item for each row of {name}")

    def first(self, count: tw.Int) -> "Cache":
        """The start of one sequence."""
        return self._replace(rows=self.rows[:count], scale=None if self.scale is None else self.scale[:count])

    def encode(self, x: Tensor) -> tuple[Tensor, Option]:
        return (x.astype(self.rows.dtype), None) if self.scale is None else quantize(x, self.rows.dtype)

    def write(self, slots: tuple[Tensor, ...], x: Tensor) -> None:
        self.rows[slots], scale = self.encode(x)
        if self.scale is not None and scale is not None:
            self.scale[slots] = scale


def is_paged(**paging: Option) -> bool:
    given = [key for key, x in paging.items() if x is not None]
    if 0 < len(given) < len(paging):
        raise TypeError(f"{', '.join(paging)} go together, but the call has only {', '.join(given)}")
    return bool(given)


def request_of_each(tokens: tw.Int, cu_seqlens_q: Tensor, block_table: Tensor) -> Tensor:
    """Checks the offsets, and gives the request that each token belongs to."""
    check_integer(block_table=block_table)
    requests = block_table.shape[0]
    assert cu_seqlens_q.shape[0] == requests + 1, f"cu_seqlens_q must have {requests} + 1 items"
    check_offsets(cu_seqlens_q, tokens, "cu_seqlens_q")
    request = tw.empty((tokens,), tw.int32)
    for b in tw.parallel(requests):
        request[cu_seqlens_q[b] : cu_seqlens_q[b + 1]] = b
    return request


def describe(
    tokens: tw.Int, cache: Cache, cu_seqlens_q: Option, seqlens_k: Option, table: Option, causal: bool = True
) -> Batch | None:
    """The checked batch, or None for one sequence that fills the cache."""
    cache.check(cu_seqlens_q=cu_seqlens_q, seqlens_k=seqlens_k, block_table=table)
    return describe_batch(tokens, cache.rows, cache.name, (cu_seqlens_q, seqlens_k, table), causal)


def describe_batch(
    tokens: tw.Int,
    cache: Tensor,
    name: str,
    paging: tuple[Option, Option, Option],
    causal: bool,
    ratio: int = 1,
) -> Batch | None:
    """As `describe`, for keys whose rank is known to suit the paging. A row stands for `ratio` tokens."""
    (rows, page), (cu_seqlens_q, seqlens_k, table) = cache.shape[:2], paging
    if cu_seqlens_q is None or seqlens_k is None or table is None:
        assert not causal or tokens <= rows, f"{name} has {rows} rows, too few for {tokens} causal queries"
        return None
    check_integer(seqlens_k=seqlens_k)
    request = request_of_each(tokens, cu_seqlens_q, table)
    for b in range(table.shape[0]):
        queries, keys = cu_seqlens_q[b + 1] - cu_seqlens_q[b], seqlens_k[b]
        if queries > 0:
            assert keys >= (queries if causal else 0), f"seqlens_k holds {keys}, too few for the queries"
            used = keys if ratio == 1 else keys // ratio
            assert used <= table.shape[1] * page, f"seqlens_k holds {keys}, too many for block_table"
            for i in range(-(-used // page)):
                assert 0 <= table[b, i] < rows, f"block_table holds {table[b, i]}, but {NO_PAGE}"
    return Batch(cu_seqlens_q, seqlens_k, table, request)


@tw.jit(dynamic="t n b b1 width")
def check_batch(
    q: Annotated[Tensor, "t ..."],
    cache: Annotated[Tensor, "n ..."],
    cu_seqlens_q: Annotated[Tensor, "b1"],
    seqlens_k: Annotated[Tensor, "b"],
    block_table: Annotated[Tensor, "b width"],
) -> None:
    """Checks causal queries once, for all the layers whose caches have the same pages."""
    describe_batch(q.shape[0], cache, "the cache", (cu_seqlens_q, seqlens_k, block_table), causal=True)


def rows_of(request: tw.Int, cache: Tensor, batch: Batch | Requests) -> Tensor:
    """A request's rows of a cache, or of its scales, in order."""
    return entries_of(request, cache, 1, batch)


def entries_of(request: tw.Int, cache: Tensor, ratio: int, batch: Batch | Requests) -> Tensor:
    """The same, of a cache that has a row for each `ratio` tokens."""
    tokens, page = batch.seqlens_k[request], cache.shape[1]
    length = tokens if ratio == 1 else tokens // ratio
    pages = cache[batch.block_table[request, : -(-length // page)]]
    return pages.reshape(-1, *cache.shape[2:])[:length]


def describe_entries(
    tokens: tw.Int,
    cache: Tensor,
    name: str,
    ratio: int,
    cu_seqlens_q: Option,
    seqlens_k: Option,
    table: Option,
) -> Requests:
    """Checks a batch whose cache has a row for each `ratio` tokens. `seqlens_k` counts tokens."""
    assert cu_seqlens_q is not None and seqlens_k is not None and table is not None
    check_counts(ratio=ratio)
    require(cache.ndim == 3, f"{name} must be [pages, page, D] if paged, else [T // ratio, D]")
    describe_batch(tokens, cache, name, (cu_seqlens_q, seqlens_k, table), causal=True, ratio=ratio)
    return Requests(cu_seqlens_q, seqlens_k, table)


def place_tokens(
    tokens: tw.Int, cache: Tensor, batch: Batch | None, positions: Option
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The new tokens, which end their sequences: their positions unless given, and their rows in a cache."""
    if batch is None:
        places = tw.arange(tokens) + (cache.shape[0] - tokens)
        rows: tuple[Tensor, ...] = (places,)
    else:
        request, page = batch.request, cache.shape[1]
        places = tw.arange(tokens) - batch.cu_seqlens_q[request + 1] + batch.seqlens_k[request]
        rows = batch.block_table[request, places // page], places % page
    return places if positions is None else positions, rows


def find_rows(positions: Tensor, cache: Tensor, request: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """For each query's positions [T, K], their pages and their rows in the flattened cache. -1 stays -1."""
    page, width, used = cache.shape[1], table.shape[1], positions >= 0
    entries = tw.where(used, request[:, None] * width + positions // page, -1)
    pages = tw.take(table.reshape(-1), entries, axis=0, fill=0)
    return pages, tw.where(used, pages.astype(tw.int64) * page + positions % page, -1)
