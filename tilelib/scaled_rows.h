// out[i] = sum over k of factors i's element k times row k, with the rows' elements in the lanes. Nothing is
// packed, and rows are widened in registers, so a few sums of many long rows run at the speed of memory.
#pragma once

#include "convert.h"
#include "product_rows.h"
#include "shapes.h"

namespace tl {
namespace detail {

inline constexpr int kScaledRows = shapes::kScaledRows;
inline constexpr int kScaledSums = shapes::kScaledSums;

// Adds `count` rows to each of the `Sums`, at `Vectors` vectors from `j` on.
template <int Sums, int Vectors, class S, class Lanes>
TL_INLINE void scale_vectors(f32* out, index stride, const S* const* rows, const S* const* ahead,
                             const f32* const* factors, index count, index j, Lanes lanes) {
  constexpr int N = Lanes::width;
  Vec<f32, N> sums[Sums][Vectors] = {};
  TL_ROLLED for (index r = 0; r < count; ++r) {
    TL_UNROLL for (index at = 0; at < Vectors * N; at += kCacheLine / size_of<S>)
        __builtin_prefetch(ahead[r] + j + at, 0, 2);
    TL_UNROLL for (int v = 0; v < Vectors; ++v) {
      const auto items = convert<f32>(load(rows[r] + j + v * N, lanes)).raw;
      TL_UNROLL for (int i = 0; i < Sums; ++i) {
        sums[i][v].raw = target::fma(splat(factors[i][r], lanes).raw, items, sums[i][v].raw);
      }
    }
  }
  TL_UNROLL for (int i = 0; i < Sums; ++i) {
    TL_UNROLL for (int v = 0; v < Vectors; ++v) {
      f32* const total = out + i * stride + j + v * N;
      store(total, add(load(total, lanes), sums[i][v]), lanes);
    }
  }
}

template <int Sums, class S>
TL_OUTLINE void scale_rows(f32* out, index stride, const S* const* rows, const S* const* ahead,
                           const f32* const* factor_addresses, index count, index width) {
  constexpr int N = kLanes<f32>;
  constexpr int kVectors = Sums <= 2 || target::kRegisters >= 32 ? 4 : 2;
  const f32* factors[Sums];
  TL_UNROLL for (int i = 0; i < Sums; ++i) factors[i] = factor_addresses[i];
  index j = 0;
  TL_ROLLED for (; j + kVectors * N <= width; j += kVectors * N) {
    scale_vectors<Sums, kVectors>(out, stride, rows, ahead, factors, count, j, Full<N>{});
  }
  TL_ROLLED for (; j < width; j += N) {
    scale_vectors<Sums, 1>(out, stride, rows, ahead, factors, count, j, Part<N>{min(N, width - j)});
  }
}

template <int Sums = kScaledSums, class... Arguments>
TL_INLINE void scale_rows_for(index sums, Arguments... arguments) {
  if constexpr (Sums > 1) {
    if (sums < Sums) return scale_rows_for<Sums - 1>(sums, arguments...);
  }
  scale_rows<Sums>(arguments...);
}

}  // namespace detail

// There are m sums of `depth` rows, which have `width` elements of any type that converts to f32.
template <class RowAt, class FactorsAt>
TL_INLINE void scaled_rows(f32* out, index stride, index m, index width, index depth, FactorsAt&& factors_at,
                           RowAt&& row_at) {
  using namespace detail;
  using S = decltype(decayed(*row_at(0)));
  TL_ROLLED for (index i = 0; i < m; ++i) fill<kLanes<f32>>(out + i * stride, width, 0.0F);
  TL_ROLLED for (index k = 0; k < depth; k += kScaledRows) {
    const index count = min(kScaledRows, depth - k);
    const S* rows[2 * kScaledRows];  // these, and then those to prefetch
    TL_ROLLED for (index r = 0; r < 2 * kScaledRows; ++r) rows[r] = row_at(min(k + r, depth - 1));
    TL_ROLLED for (index i = 0; i < m; i += kScaledSums) {
      const index sums = min(kScaledSums, m - i);
      const f32* factors[kScaledSums];
      TL_ROLLED for (index s = 0; s < sums; ++s) factors[s] = factors_at(i + s) + k;
      scale_rows_for(sums, out + i * stride, stride, +rows, rows + kScaledRows, +factors, count, width);
    }
  }
}

}  // namespace tl
