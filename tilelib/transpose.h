// Transposition by blocks in registers.
#pragma once

#include "stream.h"

namespace tl {
namespace detail {

// Two rows that lie `Distance` apart swap the off-diagonal blocks of that width. These give the lanes of each
// afterwards; doing so at every distance transposes a square.
template <int N, int Distance>
constexpr int upper_row(int lane) {
  return lane & Distance ? N + lane - Distance : lane;
}
template <int N, int Distance>
constexpr int lower_row(int lane) {
  return lane & Distance ? N + lane : lane + Distance;
}

template <int Distance, class V, int N>
TL_INLINE void swap_blocks(V (&rows)[N]) {
  TL_UNROLL for (int pair = 0; pair < N / 2; ++pair) {
    const int r = pair + (pair & -Distance);
    const V a = rows[r];
    const V b = rows[r + Distance];
    rows[r] = shuffle<upper_row<N, Distance>>(a, b);
    rows[r + Distance] = shuffle<lower_row<N, Distance>>(a, b);
  }
  if constexpr (Distance > 1) swap_blocks<Distance / 2>(rows);
}

// Transposes the square of whole registers that starts `at` bytes into each row. Its first `count` columns go
// to `out`, `stride` bytes apart. Nothing need be aligned.
template <class V>
TL_OUTLINE void transpose_square(void* out, index stride, const void* const* starts, index at, index count) {
  constexpr int N = width_of<V>;
  V rows[N];
  TL_UNROLL for (int r = 0; r < N; ++r) {
    __builtin_memcpy(&rows[r], static_cast<const char*>(starts[r]) + at, sizeof(V));
  }
  swap_blocks<N / 2>(rows);
  TL_UNROLL for (int c = 0; c < N; ++c) {
    if (c >= count) break;
    __builtin_memcpy(out, &rows[c], sizeof(V));
    out = static_cast<char*>(out) + stride;
  }
}

// Room for a square that cannot be read where it lies.
template <class V>
struct Square {
  V rows[width_of<V>];
  const void* starts[width_of<V>];

  TL_INLINE void set(int r, V row) {
    rows[r] = row;
    starts[r] = rows + r;
  }
};

// How many T fit in a lane, and a register of such lanes, whatever they mean.
template <class T>
inline constexpr int kGroup = size_of<Widened<T>> / size_of<T>;
template <class T>
using Groups = Register<SignedLike<T>>;

// Lane j holds rows[0][first + j], rows[1][first + j]... side by side.
template <class T, class Pointer, class Lanes>
TL_INLINE Groups<T> interleave(const Pointer* rows, index first, Lanes lanes) {
  using Bits = Choose<sizeof(T) == 1, u8, Choose<sizeof(T) == 2, u16, T>>;
  Register<UnsignedLike<T>> groups{};
  TL_UNROLL for (int g = 0; g < kGroup<T>; ++g) {
    groups |= as_unsigned(target::load(reinterpret_cast<const Bits*>(rows[g]) + first, lanes))
              << 8 * sizeof(T) * g;
  }
  return as_signed(groups);
}

// Transposes as many rows as a register has elements, or the first `count` of them. If `Fetches`, as many
// rows again follow, to be transposed next.
template <bool Fetches, class T>
TL_OUTLINE void transpose_band(T* out, index out_stride, const void* const* rows, index count,
                               index columns) {
  constexpr int N = kLanes<T>;
  using V = Groups<T>;
  const bool is_full = count == N * kGroup<T>;
  Square<V> square;
  for_vectors<N>(columns, [&](index first, auto lanes) TL_INLINE_LAMBDA {
    if constexpr (Fetches) {
      constexpr int kRows = N * kGroup<T>;
      TL_ROLLED for (int r = 0; r < kRows; ++r) prefetch(static_cast<const T*>(rows[kRows + r]) + first);
    }
    const bool is_in_place = kGroup<T> == 1 && lanes.count == N;
    TL_ROLLED for (int r = 0; r < N && !is_in_place; ++r) {
      square.set(r, interleave<T>(rows + r * kGroup<T>, first, lanes));
    }
    T* to = out + first * out_stride;
    transpose_square<V>(is_full ? to : static_cast<void*>(square.rows),
                        is_full ? out_stride * size_of<T> : size_of<V>, is_in_place ? rows : square.starts,
                        is_in_place ? first * size_of<T> : 0, lanes.count);
    TL_ROLLED for (index c = 0; c < lanes.count && !is_full; ++c) {
      target::store_bytes(to + c * out_stride, square.rows[c], count * size_of<T>);
    }
  });
}

}  // namespace detail

// out[c * out_stride + r] = row_at(r)[c]. `Fetches` suits rows that may not be in the cache.
template <bool Fetches = false, class T, class RowAt>
TL_INLINE void transpose(T* out, index out_stride, index rows, index columns, RowAt&& row_at) {
  constexpr index kBand = target::kVectorBytes / sizeof(T);
  constexpr index kKnown = Fetches ? 2 * kBand : kBand;
  const void* band[kKnown];
  for (index first = 0; first < rows; first += kBand) {
    TL_ROLLED for (index r = 0; r < kKnown; ++r) band[r] = row_at(min(first + r, rows - 1));
    detail::transpose_band<Fetches>(out + first, out_stride, band, min(kBand, rows - first), columns);
  }
}

}  // namespace tl
