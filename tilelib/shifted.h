// A matmul whose columns are not packed: each step of the depth finds them side by side in a tile, at an
// offset of its own. That is how the windows of an image lie.
#pragma once

#include "matmul.h"

namespace tl {
namespace detail {

// Acts as a pointer into a packed panel. The last vector has only `Last` columns.
template <class T, int Vectors, index Last>
struct ShiftedPanel {
  const T* start;
  const i32* offsets;

  TL_INLINE Groups<T> operator[](int v) const {
    constexpr int L = kLanes<T>;
    const T* p = advanced(start, *offsets) + v * L;
    return as_signed(Last == L || v < Vectors - 1 ? load(p, Full<L>{}).raw : load(p, Part<L>{Last}).raw);
  }
  TL_INLINE ShiftedPanel operator+(int vectors) const { return {start, offsets + vectors / Vectors}; }
  TL_INLINE void operator+=(int vectors) { offsets += vectors / Vectors; }
};

template <int Rows, index Columns, bool InRegisters, class T, class RowAt, class Depth, class Step, class Fn,
          class... Fetchers>
TL_INLINE void multiply_shifted(Chunk<T, RowAt>& chunk, Depth depth, Step step, const T* columns,
                                const i32* offsets, index j, Fn& fn, Fetchers&... fetchers) {
  constexpr int L = kLanes<T>;
  constexpr int kVectors = (Columns + L - 1) / L;
  constexpr index kLast = Columns - (kVectors - 1) * L;
  const auto finish = [&](const auto& tile, index i, index live, index first, auto lanes) TL_INLINE_LAMBDA {
    for_each_sum<InRegisters>(tile, live, [&](index r, index v, auto sums) TL_INLINE_LAMBDA {
      if constexpr (kLast < L) {
        if (v == kVectors - 1) return fn(i + r, first + v * L, Part<L>{kLast}, sums);
      }
      fn(i + r, first + v * L, lanes, sums);
    });
  };
  multiply_panel<Rows, kVectors>(chunk, depth, step, ShiftedPanel<T, kVectors, kLast>{columns + j, offsets},
                                 j, Full<L>{}, finish, fetchers...);
}

}  // namespace detail

// As `matmul`, for a T that fills a lane. Step k's columns start `offsets[k]` bytes after `columns`.
template <int Rows, int Vectors, bool InRegisters, index N, class Depth, class RowAt, class Step, class T,
          class Fn, class... Fetchers>
TL_INLINE void matmul_shifted(index m, Fixed<N>, Depth depth, RowAt&& row_at, Step step, const T* columns,
                              const i32* offsets, Fn&& fn, Fetchers&... fetchers) {
  using namespace detail;
  static_assert(kGroup<T> == 1);
  constexpr index kPanel = Vectors * kLanes<T>;
  for_chunks<Rows>(m, N, depth, row_at, [&](index first, index last, index end, auto& rows) TL_INLINE_LAMBDA {
    const T* addresses[kChunk<Rows> + kMostRowsAhead + kMostRows];
    Chunk<T, decltype(decayed(rows))> chunk{first, last, end, rows, addresses};
    if constexpr (N >= kPanel) {
      TL_ROLLED for (index j = 0; j + kPanel <= N; j += kPanel) {
        multiply_shifted<Rows, kPanel, InRegisters>(chunk, depth, step, columns, offsets, j, fn, fetchers...);
      }
    }
    if constexpr (N % kPanel != 0) {
      multiply_shifted<Rows, N % kPanel, InRegisters>(chunk, depth, step, columns, offsets, N - N % kPanel,
                                                      fn, fetchers...);
    }
  });
}

}  // namespace tl
