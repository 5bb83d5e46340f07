// Running reductions. Sums and products of floats accumulate in f64, and each is rounded once.
#pragma once

#include "arithmetic.h"
#include "load_store.h"
#include "reduce.h"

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

// What changes nothing. For a sum that is -0, since adding 0 would change -0.
template <class Op, class T, int N>
TL_INLINE Vec<T, N> nothing() {
  return is<Op, Sum> ? neg(Vec<T, N>{}) : identity<Op, T, N>();
}

// Sklansky's scan. Each sum is an earlier lane's own sum plus a later part, so however they are rounded, the
// sums never fall at an item that is not negative and never move at a zero.
template <class Op, int Half = 1, class T, int N>
TL_INLINE Vec<T, N> scan_lanes(Vec<T, N> v) {
  if constexpr (Half < N) {
    const Vec<T, N> earlier{shuffle<end_of_first_half<N, Half>>(nothing<Op, T, N>().raw, v.raw)};
    v = scan_lanes<Op, 2 * Half>(Op::combine(earlier, v));
  }
  return v;
}

template <int First, class V, int... I>
TL_INLINE auto widened_part(V v, Sequence<I...>) {
  const auto wide = __builtin_convertvector(v, Raw<f64, width_of<V>>);
  return __builtin_shufflevector(wide, wide, (First + I)...);
}
template <class V, int... I>
TL_INLINE auto joined(V low, V high, Sequence<I...>) {
  return __builtin_shufflevector(low, high, I...);
}

// A vector of running results. Those that are widened take two registers.
template <class Op, class T, int N>
struct Running {
  using Wide = Choose<is_float<T> && (is<Op, Sum> || is<Op, Prod>), f64, T>;
  static constexpr int kParts = !is<T, Wide> && N > 2 ? 2 : 1;
  static constexpr int kWidth = N / kParts;
  Vec<Wide, kWidth> parts[kParts];

  TL_INLINE static Running of(Vec<T, N> v) {
    if constexpr (kParts == 1) {
      return {{{cast<Wide>(v.raw)}}};
    } else {
      return {
          {{widened_part<0>(v.raw, CountTo<kWidth>{})}, {widened_part<kWidth>(v.raw, CountTo<kWidth>{})}}};
    }
  }

  [[nodiscard]] TL_INLINE Vec<T, N> rounded() const {
    if constexpr (kParts == 1) {
      return {cast<T>(parts[0].raw)};
    } else {
      return {joined(cast<T>(parts[0].raw), cast<T>(parts[1].raw), CountTo<N>{})};
    }
  }
};

}  // namespace detail

// out[j] reduces fn's items up to j.
template <class Op, int N, class T, class Extent, class Fn>
TL_INLINE void scan_row(T* out, Extent n, Fn&& fn) {
  using namespace detail;
  using Results = Running<Op, T, N>;
  auto carry = nothing<Op, typename Results::Wide, Results::kWidth>();
  // The items are made in a pass of their own: in one loop, the two chains of latency would overlap poorly.
  constexpr index kStrip = 64 * N;
  for (index left = 0; left < n; left += kStrip) {
    const index right = min(left + kStrip, n);
    for_vectors_in<N, Extent>(
        left, right, [&](index j, auto lanes) TL_INLINE_LAMBDA { store(out + j, fn(j, lanes), lanes); });
    for_vectors_in<N, Extent>(left, right, [&](index j, auto lanes) TL_INLINE_LAMBDA {
      auto results = Results::of(load(out + j, lanes));
      TL_UNROLL for (int p = 0; p < Results::kParts; ++p) {
        const auto own = scan_lanes<Op>(results.parts[p]);
        results.parts[p] = Op::combine(carry, own);
        carry = Op::combine(carry, decltype(carry){shuffle<last_lane<Results::kWidth>>(own.raw, own.raw)});
      }
      store(out + j, results.rounded(), lanes);
    });
  }
}

// out[r * out_stride + j] reduces fn's items in column j up to row r.
template <class Op, int N, class T, class Extent, class Fn>
TL_INLINE void scan_columns(T* out, index out_stride, index rows, Extent n, Fn&& fn) {
  using namespace detail;
  using Results = Running<Op, T, N>;
  constexpr index kStrip = 64 * N;
  Results totals[kStrip / N];
  for (index left = 0; left < n; left += kStrip) {
    const index width = min(kStrip, n - left);
    for (index r = 0; r < rows; ++r) {
      for_vectors_in<N, Extent>(0, width, [&](index j, auto lanes) TL_INLINE_LAMBDA {
        auto results = Results::of(fn(r, left + j, lanes));
        if (r > 0) {
          TL_UNROLL for (int p = 0; p < Results::kParts; ++p) {
            results.parts[p] = Op::combine(totals[j / N].parts[p], results.parts[p]);
          }
        }
        totals[j / N] = results;
        store(out + r * out_stride + left + j, results.rounded(), lanes);
      });
    }
  }
}

}  // namespace tl
