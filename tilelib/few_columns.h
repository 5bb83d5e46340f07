// What takes the place of dot products when they have nearly a vector of columns: those are packed, and the
// rows are streamed past them as they lie. It is one routine for all sizes.
#pragma once

#include "matmul.h"
#include "shapes.h"

namespace tl {

// out[j * stride + i] = sum over k of rows[i * row_stride + k] * columns[j][k], for j < n <= kPackedColumns.
// `work` has room to pack that many columns, and then to widen `kWidenedRows` rows.
template <class S, class T>
void multiply_few_columns(detail::Accumulator<T>* out, index stride, index m, index n, index depth,
                          const S* rows, index row_stride, const T* const* columns, char* work) {
  using namespace detail;
  constexpr index kColumns = shapes::kPackedColumns;
  constexpr int kVectors = int(min(kColumns / kLanes<T>, 2));
  constexpr int kRows = kVectors == 1 ? 12 : 6;
  constexpr index kChunkRows = 192;
  T* packed = reinterpret_cast<T*>(work);
  char* room = work + kColumns * kCacheLine * (ceil_div(depth * size_of<T>, kCacheLine) + 1);
  pack_rows<kVectors>(packed, kColumns, depth, [&](index j) { return columns[min(j, n - 1)]; });
  alignas(kCacheLine) Accumulator<T> sums[kChunkRows][kColumns];
  for (index first = 0; first < m; first += kChunkRows) {
    const index count = min(kChunkRows, m - first);
    const auto multiply = [&](auto&& row_at) TL_INLINE_LAMBDA {
      matmul<kRows, kVectors, true>(count, fixed<kColumns>, depth, row_at, fixed<1>, packed,
                                    [&](index i, index j, auto lanes, auto row)
                                        TL_INLINE_LAMBDA { store(&sums[i][j], row, lanes); });
    };
    const auto row_at = [&](index i) { return rows + (first + i) * row_stride; };
    if constexpr (is<S, T>) {
      multiply(row_at);
    } else {
      multiply(widened<T>(room, row_at));
    }
    transpose(out + first, stride, count, n, [&](index i) { return +sums[i]; });
  }
}

// Calls such a routine.
template <class Routine, class U, class S, class ColumnAt>
TL_INLINE void few_columns(Routine routine, U* out, index stride, index m, index n, index depth,
                           const S* rows, index row_stride, ColumnAt&& column_at, char* work) {
  const decltype(detail::decayed(*column_at(0)))* columns[shapes::kPackedColumns];
  TL_ROLLED for (index j = 0; j < n; ++j) columns[j] = column_at(j);
  routine(out, stride, m, n, depth, rows, row_stride, columns, work);
}

}  // namespace tl
