// Running sums. Floats accumulate in f64, and each sum is rounded once.
#pragma once

#include "arithmetic.h"
#include "load_store.h"

namespace tl {
namespace detail {

// The last lane of the half-block before, for the lanes in the second half of a block of 2 * Half.
template <int N, int Half>
constexpr int end_of_first_half(int lane) {
  return (lane & Half) != 0 ? N + (lane & -Half) - 1 : lane;
}
template <int N>
constexpr int last_lane(int) {
  return N - 1;
}

// Adding -0 changes nothing, not even -0.
template <class V>
TL_INLINE V nothing() {
  return -V{};
}

// Sklansky's scan. Each sum is an earlier lane's own sum plus a later part, so however they are rounded, the
// sums never fall at an item that is not negative and never move at a zero.
template <int Half = 1, class V>
TL_INLINE V scan_lanes(V v) {
  constexpr int kWidth = width_of<V>;
  if constexpr (Half < kWidth) {
    v = scan_lanes<2 * Half>(v + shuffle<end_of_first_half<kWidth, Half>>(nothing<V>(), v));
  }
  return v;
}

// Integers wrap.
template <class T>
using Accumulated = Choose<is_float<T>, f64, UnsignedLike<T>>;

template <int First, class V, int... I>
TL_INLINE auto widened_part(V v, Sequence<I...>) {
  const auto wide = __builtin_convertvector(v, Raw<f64, width_of<V>>);
  return __builtin_shufflevector(wide, wide, (First + I)...);
}
template <class V, int... I>
TL_INLINE auto joined(V low, V high, Sequence<I...>) {
  return __builtin_shufflevector(low, high, I...);
}

// A vector of running sums. Those of f32 take two registers.
template <class T, int N>
struct Sums {
  static constexpr int kParts = is<T, f32> && N > 2 ? 2 : 1;
  using Wide = Raw<Accumulated<T>, N / kParts>;
  Wide parts[kParts];

  TL_INLINE static Sums of(Vec<T, N> v) {
    if constexpr (kParts == 1) {
      return {cast<Accumulated<T>>(v.raw)};
    } else {
      return {widened_part<0>(v.raw, CountTo<N / 2>{}), widened_part<N / 2>(v.raw, CountTo<N / 2>{})};
    }
  }

  [[nodiscard]] TL_INLINE Vec<T, N> rounded() const {
    if constexpr (kParts == 1) {
      return {cast<T>(parts[0])};
    } else {
      return {joined(cast<T>(parts[0]), cast<T>(parts[1]), CountTo<N>{})};
    }
  }
};

}  // namespace detail

// out[j] is the sum of fn's items up to j.
template <int N, class T, class Extent, class Fn>
TL_INLINE void scan_row(T* out, Extent n, Fn&& fn) {
  using namespace detail;
  using Wide = typename Sums<T, N>::Wide;
  Wide carry = nothing<Wide>();
  // The items are made in a pass of their own: in one loop, the two chains of latency would overlap poorly.
  constexpr index kStrip = 64 * N;
  for (index left = 0; left < n; left += kStrip) {
    const index right = min(left + kStrip, n);
    for_vectors_in<N, Extent>(
        left, right, [&](index j, auto lanes) TL_INLINE_LAMBDA { store(out + j, fn(j, lanes), lanes); });
    for_vectors_in<N, Extent>(left, right, [&](index j, auto lanes) TL_INLINE_LAMBDA {
      auto sums = Sums<T, N>::of(load(out + j, lanes));
      TL_UNROLL for (int p = 0; p < sums.kParts; ++p) {
        const Wide own = scan_lanes(sums.parts[p]);
        sums.parts[p] = carry + own;
        carry += shuffle<last_lane<width_of<Wide>>>(own, own);
      }
      store(out + j, sums.rounded(), lanes);
    });
  }
}

// out[r * out_stride + j] is the sum of fn's items in column j up to row r.
template <int N, class T, class Extent, class Fn>
TL_INLINE void scan_columns(T* out, index out_stride, index rows, Extent n, Fn&& fn) {
  using namespace detail;
  constexpr index kStrip = 64 * N;
  Sums<T, N> totals[kStrip / N];
  for (index left = 0; left < n; left += kStrip) {
    const index width = min(kStrip, n - left);
    for (index r = 0; r < rows; ++r) {
      for_vectors_in<N, Extent>(0, width, [&](index j, auto lanes) TL_INLINE_LAMBDA {
        auto sums = Sums<T, N>::of(fn(r, left + j, lanes));
        if (r > 0) {
          TL_UNROLL for (int p = 0; p < sums.kParts; ++p) sums.parts[p] += totals[j / N].parts[p];
        }
        totals[j / N] = sums;
        store(out + r * out_stride + left + j, sums.rounded(), lanes);
      });
    }
  }
}

}  // namespace tl
