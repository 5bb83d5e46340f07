// out[i][j] = sum over k of streamed[i][k] * packed[k][j], one register tile at a time. The streamed operand
// is broadcast from wherever its rows lie, so that a gather costs nothing.
#pragma once

#include "pack.h"
#include "reduce.h"
#include "stream.h"
#include "widen.h"

namespace tl {
namespace detail {

// The rows that go through every panel before the next ones start, so that they come from memory once.
template <int Rows>
inline constexpr index kChunk = 192 / Rows * Rows;

inline constexpr index kMostRows = 16;
inline constexpr index kMostRowsAhead = 32;

// Prefetches run some kilobytes ahead of a tile. In long rows that is `kLead` bytes further along each, and
// at their ends, the start of the next tile's.
inline constexpr index kLead = 4 * kCacheLine;

template <class T>
TL_INLINE bool has_short_rows(index depth) {
  return depth * size_of<T> <= 2 * kLead;
}
template <class T, int Rows>
TL_INLINE index rows_ahead(index depth) {
  return has_short_rows<T>(depth) ? kMostRowsAhead : Rows;
}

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

// The lane that holds `count` elements from p, and zeros.
template <class T>
TL_INLINE SignedLike<T> read_group(const T* p, index count) {
  constexpr int G = kGroup<T>;
  UnsignedLike<T> bits = 0;
  if (count == G) {
    __builtin_memcpy(&bits, p, sizeof bits);
  } else if constexpr (G > 1) {
    TL_UNROLL for (int g = 0; g < G - 1; ++g) {
      if (g == 0 || g < count) bits |= u32{__builtin_bit_cast(Choose<G == 2, u16, u8>, p[g])} << 32 / G * g;
    }
  }
  return SignedLike<T>(bits);
}

template <class T, int Rows, int Vectors>
struct RegisterTile {
  static_assert(Rows <= kMostRows);
  static constexpr int kVectors = Vectors;
  static constexpr int G = kGroup<T>;
  static constexpr index kGroupBytes = G * size_of<T>;
  using Sums = Register<Accumulator<T>>;

  Sums sums[Rows][Vectors];

  // A step of a dozen multiplications is short enough for the loop's own instructions to count.
  static constexpr int kUnroll = target::kVectorBytes == 32 && Vectors > 1 ? 4 : 1;

  // With one vector, a broadcast is used once, and is better as an operand of that instruction.
  static constexpr bool kFoldsBroadcast = Vectors == 1 && is<T, bf16>;

  // Adds the group that starts `at` bytes into each row, of which `count` elements exist.
  TL_INLINE void add_group(const T* const* rows, index at, index count, const Groups<T>* panel) {
    Groups<T> columns[Vectors];
    TL_UNROLL for (int v = 0; v < Vectors; ++v) columns[v] = panel[v];
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      const T* p = advanced(rows[r], at);
      if constexpr (kFoldsBroadcast) {
        if (count == G) {
          sums[r][0] = target::dot_broadcast(sums[r][0], p, columns[0]);
          continue;
        }
      }
      Groups<T> a = broadcast<Groups<T>>(read_group(p, count));
      if constexpr (is<T, i8>) a ^= kByteSigns;
      TL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = multiply_add<T>(sums[r][v], a, columns[v]);
    }
  }

  // These two move `at` and `panel` on.
  template <class Step>
  TL_INLINE void add_unrolled(const T* const* rows, index& at, Step step, const Groups<T>*& panel) {
    const index first = is<Step, Fixed<1>> ? at : opaque(at * step);
    TL_UNROLL for (int u = 0; u < kUnroll; ++u)
        add_group(rows, first + u * kGroupBytes * step, G, panel + u * Vectors);
    at = opaque(at + kUnroll * kGroupBytes);
    panel += kUnroll * Vectors;
  }
  template <bool IsMultiple, class Step>
  TL_INLINE void add_groups(const T* const* rows, index& at, index end, Step step, const Groups<T>*& panel) {
    TL_ROLLED while (at + kUnroll * kGroupBytes <= end) add_unrolled(rows, at, step, panel);
    if constexpr (kUnroll > 1 && !IsMultiple) {
      TL_ROLLED for (; at < end; at = opaque(at + kGroupBytes), panel += Vectors)
          add_group(rows, at * step, G, panel);
    }
  }

  // For each cache line that it reads, it prefetches one; or else it keeps the fetcher of near rows going.
  template <class Depth, class Step, class RowAt>
  TL_INLINE void multiply(const T* const* addresses, Depth depth, Step step, const Groups<T>* panel,
                          RowAt& source) {
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      TL_UNROLL for (int v = 0; v < Vectors; ++v) {
        if constexpr (is<T, i8>) {
          sums[r][v] = panel[ceil_div(depth, G) * Vectors + v];
        } else {
          sums[r][v] = Sums{};
        }
      }
    }
    const T* rows[Rows];
    TL_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = addresses[r];
    const T* const* ahead = addresses + rows_ahead<T, Rows>(depth);

    constexpr index kLine = kCacheLine / size_of<T>;
    const index whole = depth / G * kGroupBytes;
    // In bytes. If GCC knows that the loop runs, it keeps a second copy of the sums for what follows.
    index at = opaque(index{0});
    if constexpr (kAreNear<RowAt>) {
      // Short enough that its prefetches do not overflow the queue.
      constexpr index kStretch = 64 * kGroupBytes;
      TL_ROLLED while (at < whole) {
        const index end = min(at + kStretch, whole);
        source.next.advance((end - at) * Rows * Vectors);
        add_groups<is_multiple<Depth, kUnroll * G>>(rows, at, end, step, panel);
      }
    } else if constexpr (is<Step, Fixed<1>>) {
      const index lead = has_short_rows<T>(depth) ? whole : kLead;
      TL_ROLLED while (at < whole) {
        prefetch_rows<Rows>(addresses, ahead, at + lead, whole);
        if constexpr (is_multiple<Depth, kLine>) {
          do {
            add_unrolled(rows, at, step, panel);
          } while ((at & (kCacheLine - 1)) != 0);
        } else {
          add_groups<false>(rows, at, min(at + kCacheLine, whole), step, panel);
        }
      }
    } else if constexpr (kUnroll > 1) {
      add_groups<is_multiple<Depth, kUnroll * G>>(rows, at, whole, step, panel);
    } else {
      // Such rows are usually side by side, in one cache line for each k.
      TL_ROLLED for (; at < whole; at += kGroupBytes, panel += Vectors) {
        __builtin_prefetch(advanced(ahead[Rows - 1], at * step), 0, 2);
        add_group(rows, opaque(at * step), G, panel);
      }
    }
    if constexpr (!is_multiple<Depth, G>) {
      if (depth % G != 0) add_group(rows, whole, depth % G, panel);
    }
  }
};

// Calls visit(r, v, sums) for the first `live` rows of a tile.
template <bool InRegisters, class T, int Rows, int Vectors, class Visit>
TL_INLINE void for_each_sum(const RegisterTile<T, Rows, Vectors>& tile, index live, Visit&& visit) {
  using Result = Vec<Accumulator<T>, kLanes<T>>;
  if constexpr (InRegisters) {
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      if (r > 0 && r >= live) break;
      TL_UNROLL for (int v = 0; v < Vectors; ++v) visit(r, v, Result{tile.sums[r][v]});
    }
  } else {
    Result spilled[Rows][Vectors];
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      TL_UNROLL for (int v = 0; v < Vectors; ++v) spilled[r][v].raw = tile.sums[r][v];
    }
    TL_ROLLED for (index r = 0; r < live; ++r) {
      TL_ROLLED for (index v = 0; v < Vectors; ++v) visit(r, v, spilled[r][v]);
    }
  }
}

// A chunk against the panel whose first column is j. Calls finish(tile, i, live rows, j, lanes).
template <int Rows, int Vectors, class T, class RowAt, class Depth, class Step, class Lanes, class Finish>
TL_INLINE void multiply_panel(Chunk<T, RowAt>& chunk, Depth depth, Step step, const Groups<T>* panel, index j,
                              Lanes lanes, Finish& finish) {
  TL_ROLLED for (index i = chunk.first; i < chunk.last; i = opaque(i + Rows)) {
    RegisterTile<T, Rows, Vectors> tile;
    const index ahead = kAreNear<RowAt> ? 0 : rows_ahead<T, Rows>(depth);
    tile.multiply(chunk.rows(i, Rows + ahead), depth, step, panel, chunk.row_at);
    j = opaque(j);  // What is loaded for these columns stays out of the loop over k.
    finish(tile, i, min(Rows, chunk.last - i), j, lanes);
  }
}

// Rows [first, last) of m against every panel.
template <int Rows, int Vectors, class T, class Extent, class Depth, class RowAt, class Step, class Finish>
TL_INLINE void multiply_chunk(index first, index last, index m, Extent n, Depth depth, RowAt& row_at,
                              Step step, const T* packed, Finish&& finish) {
  constexpr int L = kLanes<T>;
  const PackedLayout<T, Vectors> layout(n, depth);
  const auto* panels = reinterpret_cast<const Groups<T>*>(packed);
  const T* addresses[kChunk<Rows> + kMostRowsAhead + kMostRows];
  Chunk<T, RowAt> chunk{first, last, m, row_at, addresses};
  if constexpr (may_reach<Extent, Vectors * L>) {
    TL_ROLLED for (index j = 0; j < layout.wide_columns; j += Vectors * L) {
      multiply_panel<Rows, Vectors>(chunk, depth, step, panels + layout.offset(j), j, Full<L>{}, finish);
    }
  }
  if constexpr (!is_multiple<Extent, Vectors * L>) {
    // A tile of one vector needs more rows to hide the latency of its sums. Very few rows mean that m is
    // small.
    constexpr int kNarrowRows = Vectors == 1 || Rows < 4 ? Rows : target::kVectorBytes == 64 ? 12 : 8;
    TL_ROLLED for (index j = layout.wide_columns; j < n; j += L) {
      Choose<is_multiple<Extent, L>, Full<L>, Part<L>> lanes;
      if constexpr (!is_multiple<Extent, L>) lanes.count = min(L, n - j);
      multiply_panel<kNarrowRows, 1>(chunk, depth, step, panels + layout.offset(j), j, lanes, finish);
    }
  }
}

// Calls body(first, last, end, row_at) for chunks of rows, where row_at is good up to `end`.
template <int Rows, class Depth, class RowAt, class Body>
TL_INLINE void for_chunks(index m, index, Depth, RowAt& row_at, Body&& body) {
  TL_ROLLED for (index first = 0; first < m; first += kChunk<Rows>)
      body(first, min(m, first + kChunk<Rows>), m, row_at);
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
// step], where `step` is 1 unless T fills a lane. With `InRegisters`, there is a copy of fn for each register
// of the tile; without, the tile is spilled and fn runs in a loop. Fetchers advance by each result.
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
      advance(live * tile.kVectors * lanes.count, fetchers...);
    };
    multiply_chunk<Rows, Vectors>(first, last, end, n, depth, rows, step, packed, finish);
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
          advance(live * tile.kVectors * lanes.count, fetchers...);
        };
        multiply_chunk<Rows, Vectors>(first, last, end, n, depth, streamed, step, packed, finish);
        fold_rows<Op>(out + first, partial, last - first);
      });
}

}  // namespace tl
