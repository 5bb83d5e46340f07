// out[j][i] = sum over k of row i's element k times column j's, with the depth in the lanes. Nothing is
// packed, and rows are widened in registers, so a few columns go past many rows at the speed of memory.
#pragma once

#include "convert.h"
#include "product_rows.h"
#include "reduce.h"
#include "stream.h"

namespace tl {
namespace detail {

inline constexpr index kDotLead = 4096;  // bytes by which prefetches run ahead, at least
inline constexpr int kDotRows = 4;
inline constexpr int kDotColumns = target::kVectorBytes == 64 ? 4 : 3;

// How rows of S become registers of T. A step takes `kParts` of those.
template <class S, class T>
struct Widening {
  static constexpr bool kThroughHalf = is<S, f8> && target::kHasHalf;
  static constexpr int kParts = kThroughHalf ? 2 : 1;
  static constexpr index kPart = target::kVectorBytes / size_of<T>;
  static constexpr index kStepBytes = kParts * kPart * size_of<S>;

  TL_INLINE static Groups<T> read(const S* p, int part) {
    constexpr int N = kLanes<T>;
    if constexpr (is<S, T>) {
      const auto bits = target::load_bytes(p, target::kVectorBytes);
      return is<T, i8> ? as<SignedLike<T>>(bits ^ kByteSigns) : as<SignedLike<T>>(bits);
    } else if constexpr (is<T, i16>) {
      return as<i32>(target::load_as_halves(p));
    } else if constexpr (kThroughHalf) {
      return as<i32>(target::from_halves(f8_as_half(target::load_as_halves((const i8*)p)), part));
    } else if constexpr (is<S, f16> && target::kHasHalf) {
      return as<i32>(target::load_from_half(p));
    } else if constexpr (is<S, bf16>) {
      return target::load_high_halves(p);
    } else {
      return as_signed(convert<T>(load(p, Full<N>{})).raw);
    }
  }

  // What the sums lack for it.
  static constexpr int kFactor = kThroughHalf ? kHalfOverF8 : 1;
};

// kDotRows rows against `Columns` columns. Meanwhile it prefetches from each of `ahead`, at `pace` bytes for
// each cache line that it reads.
template <int Columns, class S, class T>
TL_OUTLINE void dot_tile(Accumulator<T>* out, const S* const* addresses, const T* const* column_addresses,
                         index depth, const S* const* ahead, index skip, index pace) {
  using Reader = Widening<S, T>;
  using Sums = Vec<Accumulator<T>, kLanes<T>>;
  constexpr int N = kLanes<T>;
  constexpr index kLine = kCacheLine / size_of<S>;
  constexpr int kSteps = kCacheLine / Reader::kStepBytes;
  Sums sums[ceil_div(kDotRows * Columns, N) * N] = {};
  const S* rows[kDotRows];
  const T* columns[Columns];
  TL_UNROLL for (int r = 0; r < kDotRows; ++r) rows[r] = addresses[r];
  TL_UNROLL for (int c = 0; c < Columns; ++c) columns[c] = column_addresses[c];

  TL_ROLLED for (index k = 0; k < depth; skip += pace) {
    TL_UNROLL for (int r = 0; r < kDotRows; ++r) prefetch(advanced(opaque(ahead)[r], skip));
    TL_ROLLED for (int step = 0; step < kSteps; ++step, k = opaque(k + kLine / kSteps)) {
      TL_UNROLL for (int part = 0; part < Reader::kParts; ++part) {
        Groups<T> b[Columns];
        TL_UNROLL for (int c = 0; c < Columns; ++c) {
          b[c] = as<SignedLike<T>>(
              target::load_bytes(columns[c] + k + part * Reader::kPart, target::kVectorBytes));
          if constexpr (Columns > 1) target::keep_in_register(b[c]);
        }
        TL_UNROLL for (int r = 0; r < kDotRows; ++r) {
          const Groups<T> a = Reader::read(rows[r] + k, part);
          TL_UNROLL for (int c = 0; c < Columns; ++c) {
            auto& sum = sums[c * kDotRows + r].raw;
            sum = multiply_add<T>(sum, a, b[c]);
          }
        }
      }
    }
  }
  TL_UNROLL for (int s = 0; s < kDotRows * Columns; s += N) {
    store(out + s, Sums{fold_square<Sum, 1>(sums + s).raw * Reader::kFactor}, Full<N>{});
  }
}

template <int Columns = kDotColumns, class... Arguments>
TL_INLINE void dot_tile_of(index count, Arguments... arguments) {
  if constexpr (Columns > 1) {
    if (count < Columns) return dot_tile_of<Columns - 1>(count, arguments...);
  }
  dot_tile<Columns>(arguments...);
}

// The same for what is left after `whole` elements of depth, from copies that are padded with zeros.
template <class S, class T>
TL_OUTLINE void dot_tail(Accumulator<T>* out, const S* const* rows, const T* const* columns, index count,
                         index whole, index rest) {
  constexpr index kLine = kCacheLine / size_of<S>;
  S row_ends[kDotRows][kLine] = {};
  T column_ends[kDotColumns][kLine] = {};
  const S* short_rows[kDotRows];
  const T* short_columns[kDotColumns];
  TL_ROLLED for (int r = 0; r < kDotRows; ++r) {
    short_rows[r] = static_cast<S*>(__builtin_memcpy(row_ends[r], rows[r] + whole, rest * size_of<S>));
  }
  TL_ROLLED for (index c = 0; c < count; ++c) {
    short_columns[c] =
        static_cast<T*>(__builtin_memcpy(column_ends[c], columns[c] + whole, rest * size_of<T>));
  }
  dot_tile_of(count, out, short_rows, short_columns, kLine, short_rows, 0, 0);
}

// What a column's sums start from.
template <class T>
TL_INLINE Accumulator<T> correction(const T* column, index depth) {
  if constexpr (kCorrected<T>) {
    Groups<T> excess{};
    TL_ROLLED for (index k = 0; k < depth; k += target::kVectorBytes) {
      const auto items = target::load_bytes(column + k, min(target::kVectorBytes, depth - k));
      excess = target::dot<T>(excess, broadcast<Groups<T>>(kByteSigns), items);
    }
    return i32(-u32(fold<Sum>(Vec<i32, kLanes<T>>{excess}).raw[0]));
  }
  return 0;
}

}  // namespace detail

// Rows may be narrower than columns: bf16, f16, f8 or i8 against f32, and i8 or u8 against i16.
template <class U, class Depth, class RowAt, class ColumnAt>
TL_INLINE void dot_products(U* out, index stride, index m, index n, Depth depth, RowAt&& row_at,
                            ColumnAt&& column_at) {
  using namespace detail;
  using S = decltype(decayed(*row_at(0)));
  using T = decltype(decayed(*column_at(0)));
  constexpr index kLine = kCacheLine / size_of<S>;
  constexpr int N = kLanes<T>;
  if (m == 0 || n == 0) return;
  TL_ROLLED for (index j = 0; j < n; ++j) {
    const U start = correction(column_at(j), depth);
    for_vectors<N>(m, [&](index i, auto lanes)
                          TL_INLINE_LAMBDA { store(out + j * stride + i, splat(start, lanes), lanes); });
  }

  const index whole = depth / kLine * kLine;
  const index groups = ceil_div(n, kDotColumns);
  const index lead = kDotRows * min(ceil_div(kDotLead, kDotRows * max(depth, 1) * size_of<S>), 16);
  const index pace = ceil_div(kCacheLine, groups);
  TL_ROLLED for (index i = 0; i < m; i += kDotRows) {
    const S* rows[kDotRows];
    const S* ahead[kDotRows];
    TL_ROLLED for (index r = 0; r < kDotRows; ++r) {
      rows[r] = row_at(min(i + r, m - 1));
      ahead[r] = row_at(min(i + lead + r, m - 1));
    }
    // The groups are as even as they can be, since one column alone leaves the multipliers idle.
    TL_ROLLED for (index group = 0, j = 0; group < groups; ++group) {
      const index count = n - j > 2 * kDotColumns ? kDotColumns
                          : n - j > kDotColumns   ? (n - j + 1) / 2
                                                  : n - j;
      const T* columns[kDotColumns];
      TL_ROLLED for (index c = 0; c < count; ++c) columns[c] = column_at(j + c);
      U sums[ceil_div(kDotRows * kDotColumns, N) * N];
      const auto add_sums = [&]() TL_INLINE_LAMBDA {
        TL_ROLLED for (index c = 0; c < count; ++c) {
          U* to = out + (j + c) * stride + i;
          using Four = Raw<Choose<is_float<U>, U, u32>, kDotRows>;
          const Four more = target::generic::load_unaligned<Four>(sums + c * kDotRows);
          if (i + kDotRows <= m) {
            const Four total = target::generic::load_unaligned<Four>(to) + more;
            __builtin_memcpy(to, &total, sizeof total);
          } else {
            TL_ROLLED for (index r = 0; r < m - i; ++r) to[r] = U(LaneOf<Four>(to[r]) + more[r]);
          }
        }
      };
      dot_tile_of(count, sums, rows, columns, whole, ahead, group * pace * (whole / kLine), pace);
      add_sums();
      if constexpr (!is_multiple<Depth, kLine>) {
        if (whole < depth) {
          dot_tail(sums, rows, columns, count, whole, depth - whole);
          add_sums();
        }
      }
      j += count;
    }
  }
}

}  // namespace tl
