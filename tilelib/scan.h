// Running sums.
#pragma once

#include "arithmetic.h"
#include "load_store.h"

namespace tl {
namespace detail {

template <int N, int Distance>
constexpr int shifted_up(int lane) {
  return N + lane - Distance;
}
template <int N>
constexpr int last_lane(int) {
  return N - 1;
}

// Adding -0 changes nothing, not even -0.
template <class T, int N>
TL_INLINE Vec<T, N> nothing() {
  return neg(Vec<T, N>{});
}

template <int Distance = 1, class T, int N>
TL_INLINE Vec<T, N> scan_lanes(Vec<T, N> v) {
  if constexpr (Distance < N) {
    v = scan_lanes<2 * Distance>(
        add(v, Vec<T, N>{shuffle<shifted_up<N, Distance>>(nothing<T, N>().raw, v.raw)}));
  }
  return v;
}

}  // namespace detail

// out[j] is the sum of fn's items up to j.
template <int N, class T, class Extent, class Fn>
TL_INLINE void scan_row(T* out, Extent n, Fn&& fn) {
  Vec<T, N> carry = detail::nothing<T, N>();
  for_vectors<N>(n, [&](index j, auto lanes) TL_INLINE_LAMBDA {
    const Vec<T, N> sums = detail::scan_lanes(fn(j, lanes));
    store(out + j, add(carry, sums), lanes);
    carry = add(carry, Vec<T, N>{detail::shuffle<detail::last_lane<N>>(sums.raw, sums.raw)});
  });
}

// out[r * out_stride + j] is the sum of fn's items in column j up to row r.
template <int N, class T, class Extent, class Fn>
TL_INLINE void scan_columns(T* out, index out_stride, index rows, Extent n, Fn&& fn) {
  for (index r = 0; r < rows; ++r) {
    T* row = out + r * out_stride;
    for_vectors<N>(n, [&](index j, auto lanes) TL_INLINE_LAMBDA {
      const Vec<T, N> v = fn(r, j, lanes);
      store(row + j, r == 0 ? v : add(load(row - out_stride + j, lanes), v), lanes);
    });
  }
}

}  // namespace tl
