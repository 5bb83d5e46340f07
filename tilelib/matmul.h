// out[i][j] = sum over k of streamed[i][k] * packed[k][j], one register tile at a time. The streamed operand
// is broadcast from wherever its rows lie, so that a gather costs nothing.
#pragma once

#include "pack.h"
#include "reduce.h"

namespace tl {
namespace detail {

template <class T>
using Accumulator = Choose<is<T, bf16>, f32, Widened<T>>;

// The rows that go through every panel before the next ones start, so that they come from memory once.
template <int Rows>
inline constexpr index kChunk = 192 / Rows * Rows;

inline constexpr index kMostRows = 16;
inline constexpr index kMostRowsAhead = 32;

// How far ahead of a tile its prefetches run: some kilobytes for short rows, and one tile for long ones.
template <class T, int Rows>
TL_INLINE index rows_ahead(index depth) {
  return depth * size_of<T> <= 1024 ? kMostRowsAhead : Rows;
}

// Hides a value from the optimiser, which then neither derives others from it nor hoists what depends on it.
// Either would take registers that the hot loop cannot spare.
template <class T>
TL_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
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
  static constexpr int G = kGroup<T>;
  using Sums = Register<Accumulator<T>>;

  Sums sums[Rows][Vectors];

  TL_INLINE static Sums multiply_add(Sums sum, Groups<T> a, Groups<T> b) {
    if constexpr (G > 1) {
      return target::dot<T>(sum, a, b);
    } else if constexpr (is_float<T>) {
      return target::fma(as<T>(a), as<T>(b), sum);
    } else {
      return as<T>(as_unsigned(a) * as_unsigned(b) + as_unsigned(sum));
    }
  }

  // Adds the group at `at` in each row, of which `count` elements exist.
  TL_INLINE void add_group(const T* const* rows, index at, index count, const Groups<T>* panel) {
    Groups<T> columns[Vectors];
    TL_UNROLL for (int v = 0; v < Vectors; ++v) columns[v] = panel[v];
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      Groups<T> a = broadcast<Groups<T>>(read_group(rows[r] + at, count));
      if constexpr (is<T, i8>) a ^= kByteSigns;
      TL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = multiply_add(sums[r][v], a, columns[v]);
    }
  }

  // For each cache line that it reads, it prefetches one of a later row.
  template <class Depth, class Step>
  TL_INLINE void multiply(const T* const* addresses, Depth depth, Step step, const Groups<T>* panel) {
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
    const index whole = depth - depth % G;
    // If GCC knows that the loop runs, it keeps a second copy of the sums for what follows.
    index k = opaque(index{0});
    if constexpr (is<Step, Fixed<1>>) {
      constexpr index kLine = kCacheLine / size_of<T>;
      TL_ROLLED while (k < whole) {
        ahead = opaque(ahead);
        TL_UNROLL for (int r = 0; r < Rows; ++r) __builtin_prefetch(ahead[r] + k, 0, 2);
        const index end = min(k + kLine, whole);
        do {
          add_group(rows, k, G, panel);
          k = opaque(k + G);
          panel += Vectors;
        } while (is_multiple<Depth, kLine> ? (k & (kLine - 1)) != 0 : k < end);
      }
    } else {
      // Such rows are usually side by side, in one cache line for each k.
      TL_ROLLED for (; k < whole; k += G, panel += Vectors) {
        __builtin_prefetch(ahead[Rows - 1] + k * step, 0, 2);
        add_group(rows, opaque(k * step), G, panel);
      }
    }
    if constexpr (!is_multiple<Depth, G>) {
      if (whole < depth) add_group(rows, whole, depth - whole, panel);
    }
  }
};

// A chunk against the panel whose first column is j.
template <int Rows, int Vectors, bool InRegisters, class T, class RowAt, class Depth, class Step, class Lanes,
          class Fn>
TL_INLINE void multiply_panel(Chunk<T, RowAt>& chunk, Depth depth, Step step, const Groups<T>* panel, index j,
                              Lanes lanes, Fn& fn) {
  using Result = Vec<Accumulator<T>, kLanes<T>>;
  TL_ROLLED for (index i = chunk.first; i < chunk.last; i = opaque(i + Rows)) {
    RegisterTile<T, Rows, Vectors> tile;
    tile.multiply(chunk.rows(i, rows_ahead<T, Rows>(depth) + Rows), depth, step, panel);
    const index live = min(Rows, chunk.last - i);
    j = opaque(j);  // What fn loads for these columns stays out of the loop over k.
    if constexpr (InRegisters) {
      TL_UNROLL for (int r = 0; r < Rows; ++r) {
        if (r > 0 && r >= live) break;
        TL_UNROLL for (int v = 0; v < Vectors; ++v)
            fn(i + r, j + v * kLanes<T>, lanes, Result{tile.sums[r][v]});
      }
    } else {
      Result spilled[Rows][Vectors];
      TL_UNROLL for (int r = 0; r < Rows; ++r) {
        TL_UNROLL for (int v = 0; v < Vectors; ++v) spilled[r][v].raw = tile.sums[r][v];
      }
      TL_ROLLED for (index r = 0; r < live; ++r) {
        TL_ROLLED for (index v = 0; v < Vectors; ++v) fn(i + r, j + v * kLanes<T>, lanes, spilled[r][v]);
      }
    }
  }
}

// Rows [first, last) of m against every panel.
template <int Rows, int Vectors, bool InRegisters, class T, class Extent, class Depth, class RowAt,
          class Step, class Fn>
TL_INLINE void multiply_chunk(index first, index last, index m, Extent n, Depth depth, RowAt& row_at,
                              Step step, const T* packed, Fn& fn) {
  constexpr int L = kLanes<T>;
  const PackedLayout<T, Vectors> layout(n, depth);
  const auto* panels = reinterpret_cast<const Groups<T>*>(packed);
  const T* addresses[kChunk<Rows> + kMostRowsAhead + kMostRows];
  Chunk<T, RowAt> chunk{first, last, m, row_at, addresses};
  if constexpr (may_reach<Extent, Vectors * L>) {
    TL_ROLLED for (index j = 0; j < layout.wide_columns; j += Vectors * L) {
      multiply_panel<Rows, Vectors, InRegisters>(chunk, depth, step, panels + layout.offset(j), j, Full<L>{},
                                                 fn);
    }
  }
  if constexpr (!is_multiple<Extent, Vectors * L>) {
    // A tile of one vector needs more rows to hide the latency of its sums. Very few rows mean that m is
    // small.
    constexpr int kNarrowRows = Vectors == 1 || Rows < 4 ? Rows : target::kVectorBytes == 64 ? 12 : 8;
    TL_ROLLED for (index j = layout.wide_columns; j < n; j += L) {
      Choose<is_multiple<Extent, L>, Full<L>, Part<L>> lanes;
      if constexpr (!is_multiple<Extent, L>) lanes.count = min(L, n - j);
      multiply_panel<kNarrowRows, 1, InRegisters>(chunk, depth, step, panels + layout.offset(j), j, lanes,
                                                  fn);
    }
  }
}

}  // namespace detail

// Calls fn(i, j, lanes, sums) once for each row and vector of columns. Row i's elements are row_at(i)[k *
// step], where `step` is 1 unless T fills a lane. With `InRegisters`, there is a copy of fn for each register
// of the tile; without, the tile is spilled and fn runs in a loop.
template <int Rows, int Vectors, bool InRegisters, class Extent, class Depth, class RowAt, class Step,
          class T, class Fn>
TL_INLINE void matmul(index m, Extent n, Depth depth, RowAt&& row_at, Step step, const T* packed, Fn&& fn) {
  TL_ROLLED for (index first = 0; first < m; first += detail::kChunk<Rows>) {
    const index last = min(m, first + detail::kChunk<Rows>);
    detail::multiply_chunk<Rows, Vectors, InRegisters>(first, last, m, n, depth, row_at, step, packed, fn);
  }
}

// out[i] reduces what fn returns for row i. A row's result has the same bits wherever the row stands.
template <class Op, int Rows, int Vectors, bool InRegisters, class U, class Extent, class Depth, class RowAt,
          class Step, class T, class Fn>
TL_INLINE void matmul_reduce(U* out, index m, Extent n, Depth depth, RowAt&& row_at, Step step,
                             const T* packed, Fn&& fn) {
  using namespace detail;
  Vec<U, kLanes<T>> partial[kChunk<Rows>];
  TL_ROLLED for (index first = 0; first < m; first += kChunk<Rows>) {
    const index last = min(m, first + kChunk<Rows>);
    TL_ROLLED for (index i = first; i < last; ++i) partial[i - first] = identity<Op, U, kLanes<T>>();
    const auto gather = [&](index i, index j, auto lanes, auto sums) TL_INLINE_LAMBDA {
      accumulate<Op>(partial[i - first], fn(i, j, lanes, sums), lanes);
    };
    multiply_chunk<Rows, Vectors, InRegisters>(first, last, m, n, depth, row_at, step, packed, gather);
    fold_rows<Op>(out + first, partial, last - first);
  }
}

}  // namespace tl
