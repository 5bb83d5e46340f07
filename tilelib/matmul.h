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
inline constexpr index kChunk = 96 / Rows * Rows;

template <class T, int Rows, int Vectors>
struct RegisterTile {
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
  TL_INLINE void add_group(const T* const* rows, index at, index count, const Groups<T>* packed) {
    Groups<T> columns[Vectors];
    TL_UNROLL for (int v = 0; v < Vectors; ++v) columns[v] = packed[v];
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      Groups<T> a = broadcast<Groups<T>>(read_group(rows[r] + at, count));
      if constexpr (is<T, i8>) a ^= kByteSigns;
      TL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = multiply_add(sums[r][v], a, columns[v]);
    }
  }

  TL_INLINE static SignedLike<T> read_group(const T* p, index count) {
    T group[G] = {};
    if (count == G) {
      __builtin_memcpy(group, p, sizeof group);
      return __builtin_bit_cast(SignedLike<T>, group);
    }
    UnsignedLike<T> bits = 0;
    if constexpr (G > 1) {
      TL_UNROLL for (int g = 0; g < G - 1; ++g) {
        if (g == 0 || g < count) bits |= (u32(widen(p[g])) & ~0U >> (32 - 32 / G)) << 32 / G * g;
      }
    }
    return SignedLike<T>(bits);
  }

  // For each cache line that it reads of `rows`, it prefetches one of `ahead`.
  template <class Depth, class Step>
  TL_INLINE void multiply(const T* const* rows, const T* const* ahead, Depth depth, Step step,
                          const Groups<T>* panel) {
    constexpr index kLine = kCacheLine / size_of<T>;
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      TL_UNROLL for (int v = 0; v < Vectors; ++v) {
        if constexpr (is<T, i8>) {
          sums[r][v] = panel[ceil_div(depth, G) * Vectors + v];
        } else {
          sums[r][v] = Sums{};
        }
      }
    }
    const index whole = depth - depth % G;
    if constexpr (is<Step, Fixed<1>>) {
      TL_ROLLED for (index k = 0; k < whole;) {
        TL_UNROLL for (int r = 0; r < Rows; ++r) __builtin_prefetch(ahead[r] + k, 0, 2);
        const index end = is_multiple<Depth, kLine> ? k + kLine : min(k + kLine, whole);
        TL_ROLLED do {
          add_group(rows, k, G, panel);
          k += G;
          panel += Vectors;
        }
        while (k < end);
      }
    } else {
      TL_ROLLED for (index k = 0; k < whole; k += G, panel += Vectors) {
        __builtin_prefetch(ahead[0] + k * step, 0, 2);
        add_group(rows, k * step, G, panel);
      }
    }
    if constexpr (!is_multiple<Depth, G>) {
      if (whole < depth) add_group(rows, whole, depth - whole, panel);
    }
  }
};

// Rows [first, last) of m against the panel whose first column is j. A tile that sticks out repeats the last
// row.
template <int Rows, int Vectors, bool InRegisters, class T, class Depth, class RowAt, class Step, class Lanes,
          class Fn>
TL_INLINE void multiply_panel(index first, index last, index m, Depth depth, RowAt& row_at, Step step,
                              const Groups<T>* panel, index j, Lanes lanes, Fn& fn) {
  using Result = Vec<Accumulator<T>, kLanes<T>>;
  constexpr index kRowsAhead = 2 * Rows;
  TL_ROLLED for (index i = first; i < last; i += Rows) {
    const T* rows[Rows];
    const T* ahead[Rows];
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      rows[r] = row_at(min(i + r, m - 1));
      ahead[r] = row_at(min(i + r + kRowsAhead, m - 1));
    }
    RegisterTile<T, Rows, Vectors> tile;
    tile.multiply(rows, ahead, depth, step, panel);
    if constexpr (InRegisters) {
      TL_UNROLL for (int r = 0; r < Rows; ++r) {
        if (i + r >= last) break;
        TL_UNROLL for (int v = 0; v < Vectors; ++v)
            fn(i + r, j + v * kLanes<T>, lanes, Result{tile.sums[r][v]});
      }
    } else {
      Result spilled[Rows][Vectors];
      TL_UNROLL for (int r = 0; r < Rows; ++r) {
        TL_UNROLL for (int v = 0; v < Vectors; ++v) spilled[r][v].raw = tile.sums[r][v];
      }
      TL_ROLLED for (index r = 0; r < min(Rows, last - i); ++r) {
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
  if constexpr (may_reach<Extent, Vectors * L>) {
    TL_ROLLED for (index j = 0; j < layout.wide_columns; j += Vectors * L) {
      multiply_panel<Rows, Vectors, InRegisters, T>(first, last, m, depth, row_at, step,
                                                    panels + layout.offset(j), j, Full<L>{}, fn);
    }
  }
  if constexpr (!is_multiple<Extent, Vectors * L>) {
    // A tile of one vector needs more rows to hide the latency of its sums. Very few rows mean that m is
    // small.
    constexpr int kNarrowRows = Vectors > 1 && Rows >= 4 ? 12 : Rows;
    TL_ROLLED for (index j = layout.wide_columns; j < n; j += L) {
      Choose<is_multiple<Extent, L>, Full<L>, Part<L>> lanes;
      if constexpr (!is_multiple<Extent, L>) lanes.count = min(L, n - j);
      multiply_panel<kNarrowRows, 1, InRegisters, T>(first, last, m, depth, row_at, step,
                                                     panels + layout.offset(j), j, lanes, fn);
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
