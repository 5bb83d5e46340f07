// out[i][j] = sum over k of streamed[i][k] * packed[k][j], one register tile at a time. The streamed operand
// is broadcast from wherever its rows lie, so that a gather costs nothing.
#pragma once

#include "pack.h"
#include "reduce.h"
#include "register_tile.h"
#include "stream.h"
#include "widen.h"

namespace tl {
namespace detail {

// The rows that go through every panel before the next ones start, so that they come from memory once.
template <int Rows>
inline constexpr index kChunk = 192 / Rows * Rows;

// The addresses of rows [first, last) of m, and of some more to prefetch. Rows past the end repeat the last
// one, so a tile may stick out.
template <class T, class RowAt>
struct Chunk {
  index first;
  index last;
  index m;
  RowAt& row_at;
  const T** addresses;
  index known = first;

  // A few at a time, so that the work hides behind the arithmetic.
  TL_INLINE const T* const* rows(index i, index count) {
    TL_ROLLED for (; known < i + count; ++known) addresses[known - first] = row_at(min(known, m - 1));
    return addresses + (i - first);
  }
};

// A chunk against the panel whose first column is j. Calls finish(tile, i, live rows, j, lanes).
template <int Rows, int Vectors, class T, class RowAt, class Depth, class Step, class Panel, class Lanes,
          class Finish, class... Fetchers>
TL_INLINE void multiply_panel(Chunk<T, RowAt>& chunk, Depth depth, Step step, Panel panel, index j,
                              Lanes lanes, Finish& finish, Fetchers&... fetchers) {
  // A tile's share of the prefetches is spread over its stretches.
  constexpr bool kSpreads = sizeof...(Fetchers) > 0 && may_reach<Depth, (kStretch + 1) * kGroup<T>>;
  const index stretches = ceil_div(depth / kGroup<T>, kStretch);
  TL_ROLLED for (index i = chunk.first; i < chunk.last; i = opaque(i + Rows)) {
    RegisterTile<T, Rows, Vectors, Panel> tile;
    const index ahead = kAreNear<RowAt> ? 0 : rows_ahead<T, Rows>(depth);
    const index live = min(Rows, chunk.last - i);
    const index results = live * Vectors * lanes.count;
    if constexpr (kSpreads) {
      const index share = ceil_div(results, max(stretches, 1));
      tile.multiply(chunk.rows(i, Rows + ahead), depth, step, panel, chunk.row_at,
                    [&]() TL_INLINE_LAMBDA { advance(share, fetchers...); });
    } else {
      tile.multiply(chunk.rows(i, Rows + ahead), depth, step, panel, chunk.row_at, nullptr);
    }
    j = opaque(j);  // What is loaded for these columns stays out of the loop over k.
    finish(tile, i, live, j, lanes);
    if constexpr (!kSpreads) advance(results, fetchers...);
  }
}

// Rows [first, last) of m against every panel.
template <int Rows, int Vectors, class T, class Extent, class Depth, class RowAt, class Step, class Finish,
          class... Fetchers>
TL_INLINE void multiply_chunk(index first, index last, index m, Extent n, Depth depth, RowAt& row_at,
                              Step step, const T* packed, Finish&& finish, Fetchers&... fetchers) {
  constexpr int L = kLanes<T>;
  const PackedLayout<T, Vectors> layout(n, depth);
  const auto* panels = reinterpret_cast<const Groups<T>*>(packed);
  const T* addresses[kChunk<Rows> + kMostRowsAhead + kMostRows];
  Chunk<T, RowAt> chunk{first, last, m, row_at, addresses};
  if constexpr (may_reach<Extent, Vectors * L>) {
    TL_ROLLED for (index j = 0; j < layout.wide_columns; j += Vectors * L) {
      multiply_panel<Rows, Vectors>(chunk, depth, step, panels + layout.offset(j), j, Full<L>{}, finish,
                                    fetchers...);
    }
  }
  if constexpr (!is_multiple<Extent, Vectors * L>) {
    // A tile of one vector needs more rows to hide the latency of its sums. Very few rows mean that m is
    // small.
    constexpr int kNarrowRows = Vectors == 1 || Rows < 4 ? Rows : target::kRegisters == 32 ? 12 : 8;
    TL_ROLLED for (index j = layout.wide_columns; j < n; j += L) {
      Choose<is_multiple<Extent, L>, Full<L>, Part<L>> lanes;
      if constexpr (!is_multiple<Extent, L>) lanes.count = min(L, n - j);
      multiply_panel<kNarrowRows, 1>(chunk, depth, step, panels + layout.offset(j), j, lanes, finish,
                                     fetchers...);
    }
  }
}

// Calls body(first, last, end, row_at) for chunks of rows, where row_at is good up to `end`.
template <int Rows, class Depth, class RowAt, class Body>
TL_INLINE void for_chunks(index m, index, Depth, RowAt& row_at, Body&& body) {
  TL_ROLLED for (index first = 0; first < m; first += kChunk<Rows>) {
    body(first, min(m, first + kChunk<Rows>), m, row_at);
  }
}
template <int Rows, class Depth, class T, class RowAt, class Body>
TL_INLINE void for_chunks(index m, index n, Depth depth, NarrowRows<T, RowAt>& narrow, Body&& body) {
  constexpr index kCount = kWidenedRows / Rows * Rows;
  TL_ROLLED for (index first = 0; first < m; first += kCount) {
    const index last = min(m, first + kCount);
    // The work is counted as the tiles count it: bytes of rows, times vectors of columns.
    const index work = kCount * depth * size_of<T> * ceil_div(n, kLanes<T>);
    NearRows rows{
        narrow.room, first, narrow.widen(first, last, depth),
        Fetcher(min(kCount, m - last), depth, work, [&](index r) { return narrow.row_at(last + r); })};
    body(first, last, last, rows);
  }
}

}  // namespace detail

// Calls fn(i, j, lanes, sums) once for each row and vector of columns. Row i's elements are row_at(i)[k *
// step], where `step` is 1 unless T fills a lane; or `step` is the bytes of Offsets, for a depth of whole
// groups. With `InRegisters`, there is a copy of fn for each register of the tile; without, the tile is
// spilled and fn runs in a loop. Fetchers advance by each result.
template <int Rows, int Vectors, bool InRegisters, class Extent, class Depth, class RowAt, class Step,
          class T, class Fn, class... Fetchers>
TL_INLINE void matmul(index m, Extent n, Depth depth, RowAt&& row_at, Step step, const T* packed, Fn&& fn,
                      Fetchers&... fetchers) {
  using namespace detail;
  for_chunks<Rows>(m, n, depth, row_at, [&](index first, index last, index end, auto& rows) TL_INLINE_LAMBDA {
    const auto finish = [&](const auto& tile, index i, index live, index j, auto lanes) TL_INLINE_LAMBDA {
      for_each_sum<InRegisters>(tile, live, [&](index r, index v, auto sums) TL_INLINE_LAMBDA {
        fn(i + r, j + v * kLanes<T>, lanes, sums);
      });
    };
    multiply_chunk<Rows, Vectors>(first, last, end, n, depth, rows, step, packed, finish, fetchers...);
  });
}

// out[i] reduces what fn returns for row i. A row's result has the same bits wherever the row stands.
template <class Op, int Rows, int Vectors, bool InRegisters, class U, class Extent, class Depth, class RowAt,
          class Step, class T, class Fn, class... Fetchers>
TL_INLINE void matmul_reduce(U* out, index m, Extent n, Depth depth, RowAt&& row_at, Step step,
                             const T* packed, Fn&& fn, Fetchers&... fetchers) {
  using namespace detail;
  constexpr int L = kLanes<T>;
  // Then each row is finished at once, and need not start from the identity.
  constexpr bool kOnePanel = InRegisters && is<Extent, Fixed<Vectors * L>>;
  Vec<U, L> partial[kChunk<Rows>];
  for_chunks<Rows>(
      m, n, depth, row_at, [&](index first, index last, index end, auto& streamed) TL_INLINE_LAMBDA {
        if constexpr (!kOnePanel) {
          TL_ROLLED for (index i = first; i < last; ++i) partial[i - first] = identity<Op, U, L>();
        }
        const auto finish = [&](const auto& tile, index i, index live, index j, auto lanes) TL_INLINE_LAMBDA {
          Vec<U, L>* rows = partial + (i - first);
          if constexpr (kOnePanel) {
            Vec<U, L> total;
            for_each_sum<true>(tile, live, [&](index r, index v, auto sums) TL_INLINE_LAMBDA {
              const auto item = fn(i + r, j + v * L, lanes, sums);
              total = v == 0 ? alone(item) : Op::combine(total, item);
              if (v == Vectors - 1) rows[r] = total;
            });
          } else {
            for_each_sum<InRegisters>(tile, live, [&](index r, index v, auto sums) TL_INLINE_LAMBDA {
              accumulate<Op>(rows[r], fn(i + r, j + v * L, lanes, sums), lanes);
            });
          }
        };
        multiply_chunk<Rows, Vectors>(first, last, end, n, depth, streamed, step, packed, finish,
                                      fetchers...);
        reduce_vectors<Op>(out + first, partial, last - first);
      });
}

}  // namespace tl
