// Transposition by blocks in registers.
#pragma once

#include "load_store.h"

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

// Writes the first `count` columns of a square of whole registers to out[0], out[stride]...
template <class V>
TL_OUTLINE void transpose_square(V* out, index stride, const V* square, index count) {
  constexpr int N = width_of<V>;
  V rows[N];
  TL_UNROLL for (int r = 0; r < N; ++r) rows[r] = square[r];
  swap_blocks<N / 2>(rows);
  TL_UNROLL for (int c = 0; c < N; ++c) {
    if (c < count) out[c * stride] = rows[c];
  }
}

// How many T fit in a lane, and a register of such lanes, whatever they mean.
template <class T>
inline constexpr int kGroup = size_of<Widened<T>> / size_of<T>;
template <class T>
using Groups = Register<SignedLike<T>>;

// Lane j holds rows[0][first + j], rows[1][first + j]... side by side.
template <class T, class Lanes>
TL_INLINE Groups<T> interleave(const T* const* rows, index first, Lanes lanes) {
  using Bits = Choose<sizeof(T) == 1, u8, Choose<sizeof(T) == 2, u16, T>>;
  Register<UnsignedLike<T>> groups{};
  TL_UNROLL for (int g = 0; g < kGroup<T>; ++g) {
    groups |= as_unsigned(target::load(reinterpret_cast<const Bits*>(rows[g] + first), lanes))
              << 8 * sizeof(T) * g;
  }
  return as_signed(groups);
}

// Transposes as many rows as a register has elements, or the first `count` of them.
template <class T>
TL_OUTLINE void transpose_band(T* out, index out_stride, const T* const* rows, index count, index columns) {
  constexpr int N = kLanes<T>;
  Groups<T> square[N];
  for_vectors<N>(columns, [&](index first, auto lanes) TL_INLINE_LAMBDA {
    TL_ROLLED for (int r = 0; r < N; ++r) square[r] = interleave(rows + r * kGroup<T>, first, lanes);
    transpose_square(square, 1, square, N);
    TL_ROLLED for (index c = 0; c < lanes.count; ++c) {
      target::store_bytes(out + (first + c) * out_stride, square[c], count * size_of<T>);
    }
  });
}

}  // namespace detail

// out[c * out_stride + r] = row_at(r)[c]
template <class T, class RowAt>
TL_INLINE void transpose(T* out, index out_stride, index rows, index columns, RowAt&& row_at) {
  constexpr index kBand = target::kVectorBytes / sizeof(T);
  const T* band[kBand];
  for (index first = 0; first < rows; first += kBand) {
    TL_ROLLED for (index r = 0; r < kBand; ++r) band[r] = row_at(min(first + r, rows - 1));
    detail::transpose_band(out + first, out_stride, band, min(kBand, rows - first), columns);
  }
}

}  // namespace tl
