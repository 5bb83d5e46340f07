// out[j][i] = sum over k of row i's element k times column j's, with the depth in the lanes. Nothing is
// packed, and rows are widened in registers, so a few columns go past many rows at the speed of memory.
#pragma once

#include "reduce.h"
#include "shapes.h"
#include "stream.h"
#include "widen.h"

namespace tl {
namespace detail {

inline constexpr index kDotLead = 1024;  // bytes by which prefetches run ahead in each stream, at least
inline constexpr int kDotRows = shapes::kDotRows;
inline constexpr int kDotColumns = shapes::dot_columns(target::kRegisters);

// With a load for each cache line, memory is fastest as one stream that is prefetched into L1, this far
// ahead.
inline constexpr bool kReadsInOrder = target::kVectorBytes == kCacheLine;
inline constexpr index kStreamLead = 4096;

// kDotRows rows against `Columns` columns. Meanwhile it prefetches from each of `ahead`, unless that is null,
// at `pace` bytes for each cache line that it reads.
template <int Columns, class S, class T>
TL_OUTLINE void dot_tile(Accumulator<T>* out, const S* const* addresses, const T* const* column_addresses,
                         index depth, const S* const* ahead, index skip, index pace) {
  using Reader = Widening<S, T>;
  using Sums = Vec<Accumulator<T>, kLanes<T>>;
  constexpr int N = kLanes<T>;
  constexpr index kLine = kCacheLine / size_of<S>;
  constexpr index kStep = Reader::kStep;
  constexpr int kSteps = kLine / kStep;
  constexpr int kUnroll = min(kSteps, Columns == 1 ? 2 : 2 / Reader::kParts);
  Sums sums[ceil_div(kDotRows * Columns, N) * N] = {};
  Reader readers[kDotRows];
  const S* rows[kDotRows];
  const T* columns[Columns];
  TL_UNROLL for (int r = 0; r < kDotRows; ++r) rows[r] = addresses[r];
  TL_UNROLL for (int c = 0; c < Columns; ++c) columns[c] = column_addresses[c];

  TL_ROLLED for (index k = 0; k < depth; skip += pace) {
    if (ahead != nullptr) {
      TL_UNROLL for (int r = 0; r < kDotRows; ++r) {
        __builtin_prefetch(advanced(opaque(ahead)[r], skip), 0, kReadsInOrder ? 3 : 2);
      }
    }
    TL_ROLLED for (int iteration = 0; iteration < kSteps / kUnroll;
                   ++iteration, k = opaque(k + kUnroll * kStep)) {
      TL_UNROLL for (int part = 0; part < kUnroll * Reader::kParts; ++part) {
        Groups<T> b[Columns];
        TL_UNROLL for (int c = 0; c < Columns; ++c) {
          b[c] = as<SignedLike<T>>(
              target::load_bytes(columns[c] + k + part * Reader::kPart, target::kVectorBytes));
          if constexpr (Columns > 1) target::keep_in_register(b[c]);
        }
        TL_UNROLL for (int r = 0; r < kDotRows; ++r) {
          target::keep_order();
          const Groups<T> a =
              readers[r].read(rows[r] + k + part / Reader::kParts * kStep, part % Reader::kParts);
          TL_UNROLL for (int c = 0; c < Columns; ++c) {
            auto& sum = sums[c * kDotRows + r].raw;
            sum = multiply_add<T>(sum, a, b[c]);
          }
        }
      }
    }
  }
  TL_UNROLL for (int s = 0; s < kDotRows * Columns; s += N) {
    store(out + s, Sums{reduce_square<Sum, 1>(sums + s).raw * Reader::kFactor}, Full<N>{});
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
  dot_tile_of(count, out, short_rows, short_columns, kLine, static_cast<const S* const*>(nullptr), 0, 0);
}

// One column against m rows that follow each other and are whole cache lines, with the bits of `dot_tile`.
template <class T>
TL_OUTLINE void dot_stream(Accumulator<T>* out, const T* row, index m, const T* column, index depth) {
  using Sums = Vec<Accumulator<T>, kLanes<T>>;
  constexpr int N = kLanes<T>;
  Widening<T, T> reader;
  Sums sums[N] = {};
  TL_ROLLED for (index i = 0; i < m; i += N) {
    const Part<N> live{min(N, m - i)};
    TL_ROLLED for (index r = 0; r < live.count; ++r, row += depth) {
      Register<Accumulator<T>> sum{};
      TL_ROLLED for (index k = 0; k < depth; k += reader.kStep) {
        __builtin_prefetch(advanced(row + k, kStreamLead));
        const auto b = as<SignedLike<T>>(target::load_bytes(column + k, target::kVectorBytes));
        sum = multiply_add<T>(sum, reader.read(row + k, 0), b);
      }
      sums[r].raw = sum;
    }
    const Sums totals = reduce_square<Sum, 1>(sums);
    store(out + i, kCorrected<T> ? add(totals, load(out + i, live)) : totals, live);
  }
}

// What the sums of a column of i8 start from.
template <class T>
TL_INLINE i32 correction(const T* column, index depth) {
  Groups<T> excess{};
  TL_ROLLED for (index k = 0; k < depth; k += target::kVectorBytes) {
    const auto items = target::load_bytes(column + k, min(target::kVectorBytes, depth - k));
    excess = target::dot<T>(excess, broadcast<Groups<T>>(kByteSigns), items);
  }
  return i32(-u32(reduce_lanes<Sum>(Vec<i32, kLanes<T>>{excess}).raw[0]));
}

// Gathered rows may begin and end as dense ones would.
template <class RowAt>
TL_INLINE bool are_evenly_spaced(RowAt& row_at, index m, index depth) {
  const auto* first = row_at(0);
  TL_ROLLED for (index i = 1; i < m; ++i) {
    if (row_at(i) != first + i * depth) return false;
  }
  return true;
}

}  // namespace detail

// Rows may be narrower than columns: bf16, f16, f8 or i8 against f32, and i8 or u8 against i16.
template <class U, class Depth, class RowAt, class ColumnAt, class... Fetchers>
TL_INLINE void dot_products(U* out, index stride, index m, index n, Depth depth, RowAt&& row_at,
                            ColumnAt&& column_at, Fetchers&... fetchers) {
  using namespace detail;
  using S = decltype(decayed(*row_at(0)));
  using T = decltype(decayed(*column_at(0)));
  constexpr index kLine = kCacheLine / size_of<S>;
  constexpr int N = kLanes<T>;
  using Term = Choose<is_float<U>, U, u32>;
  if (m == 0) return;
  if constexpr (kCorrected<T>) {
    TL_ROLLED for (index j = 0; j < n; ++j) {
      const U start = correction(column_at(j), depth);
      TL_ROLLED for (index i = 0; i < m; ++i) out[j * stride + i] = start;
    }
  }

  const index whole = depth / kLine * kLine;
  const bool is_dense = row_at(m - 1) == row_at(0) + (m - 1) * depth;
  // A column that is wider than the rows leaves no room in L1 for a whole tile of them.
  constexpr bool kWidens = size_of<T> >= 4 * size_of<S>;
  const bool in_order = kReadsInOrder && is_dense && !kWidens;
  if constexpr (kReadsInOrder && is<S, T> && is_multiple<Depth, kLine> && sizeof...(Fetchers) == 0) {
    if (n == 1 && are_evenly_spaced(row_at, m, depth))
      return dot_stream(out, row_at(0), m, column_at(0), depth);
  }

  // Otherwise a tile takes one row from each quarter. Rows that follow each other in memory then make four
  // long streams, which the processor prefetches best by itself, as long as they never pause.
  const index quarter = ceil_div(m, kDotRows);
  const index apart = in_order ? 1 : quarter;
  const index groups = ceil_div(n, kDotColumns);
  const bool prefetches = in_order || groups > 1 || !is_dense || kWidens;
  const index lead = min(ceil_div(kDotLead, max(depth, 1) * size_of<S>), 8);
  const index pace = ceil_div(kCacheLine, max(groups, 1)) * (in_order ? kDotRows : 1);
  TL_ROLLED for (index tile = 0; tile < quarter; ++tile) {
    const index i = in_order ? tile * kDotRows : tile;
    const S* rows[kDotRows];
    const S* ahead[kDotRows];
    TL_ROLLED for (index r = 0; r < kDotRows; ++r) {
      rows[r] = row_at(min(i + r * apart, m - 1));
      if (in_order) {
        ahead[r] = advanced(rows[0], max(kDotRows * depth * size_of<S>, kStreamLead) + r * pace / kDotRows);
      } else if (is_dense && groups == 1) {
        ahead[r] = advanced(rows[r], kDotLead);
      } else if (prefetches) {
        ahead[r] = row_at(min(i + r * apart + lead, m - 1));
      }
    }
    // The last two groups are even, since one column alone leaves the multipliers idle.
    TL_ROLLED for (index group = 0, j = 0; group < groups; ++group) {
      const index count = group + 2 < groups ? kDotColumns : group + 1 < groups ? (n - j + 1) / 2 : n - j;
      const T* columns[kDotColumns];
      TL_ROLLED for (index c = 0; c < count; ++c) columns[c] = column_at(j + c);
      U sums[2][ceil_div(kDotRows * kDotColumns, N) * N];
      dot_tile_of(count, sums[0], rows, columns, whole, prefetches ? +ahead : nullptr,
                  group * pace * (whole / kLine), pace);
      advance(kDotRows * count, fetchers...);
      const bool has_tail = !is_multiple<Depth, kLine> && whole < depth;
      if constexpr (!is_multiple<Depth, kLine>) {
        if (has_tail) dot_tail(sums[1], rows, columns, count, whole, depth - whole);
      }
      TL_ROLLED for (index c = 0; c < count; ++c, ++j) {
        TL_UNROLL for (int r = 0; r < kDotRows; ++r) {
          if (i + r * apart >= m) break;
          U& result = out[j * stride + i + r * apart];
          auto total = Term(sums[0][c * kDotRows + r]);
          if (has_tail) total += Term(sums[1][c * kDotRows + r]);
          result = U(kCorrected<T> ? total + Term(result) : total);
        }
      }
    }
  }
}

}  // namespace tl
