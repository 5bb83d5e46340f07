// Packs the matmul operand that sits in the lanes. The buffer is aligned to 64 bytes and has room for
// round_up(n, L) * (round_up(depth, G) * sizeof(T) + 4) bytes, where a register has L lanes of G elements.
#pragma once

#include "thin.h"
#include "transpose.h"

namespace tl {
namespace detail {

// Each register of the packed operand holds one group of depth for L columns. Columns form panels of
// `Vectors` registers, within which a group's registers are adjacent. What is left over forms panels of one
// register.
template <class T, int Vectors>
struct PackedLayout {
  static constexpr index kPanel = Vectors * kLanes<T>;

  index groups;
  index wide_columns;

  TL_INLINE PackedLayout(index n, index depth)
      : groups(ceil_div(depth, kGroup<T>)), wide_columns(n - n % kPanel) {}

  // In registers: where the first group of the columns from j on lies, and how far apart their groups are.
  TL_INLINE index offset(index j) const {
    const index within = j < wide_columns ? j / kLanes<T> % Vectors : 0;
    return (j / kLanes<T> - within) * (groups + kCorrected<T>)+within;
  }
  TL_INLINE index stride(index j) const { return j < wide_columns ? Vectors : 1; }
};

template <class T, int Vectors>
TL_INLINE void write_corrections(Groups<T>* packed, index n, PackedLayout<T, Vectors> layout) {
  if constexpr (kCorrected<T>) {
    for (index j = 0; j < n; j += kLanes<T>) {
      Groups<T>* p = packed + layout.offset(j);
      Groups<T> sum{};
      for (index g = 0; g < layout.groups; ++g, p += layout.stride(j)) {
        sum = target::dot<T>(sum, broadcast<Groups<T>>(kByteSigns), *p);
      }
      *p = as<i32>(-as<u32>(sum));
    }
  }
}

// Transposes a register's worth of rows, each `bytes` long. As many rows again follow, to be packed next.
template <class V>
TL_OUTLINE void pack_band(V* out, index stride, const char* const* rows, index bytes) {
  constexpr int N = width_of<V>;
  V square[N];
  for (index at = 0; at < bytes; at += size_of<V>, out += N * stride) {
    const index count = min(size_of<V>, bytes - at);
    TL_ROLLED for (int r = 0; r < N; ++r) {
      __builtin_prefetch(rows[N + r] + at, 0, 2);
      square[r] = (V)target::load_bytes(rows[r] + at, count);
    }
    transpose_square(out, stride, square, ceil_div(count, size_of<LaneOf<V>>));
  }
}

}  // namespace detail

// From row_at(j)[k].
template <int Vectors, class T, class RowAt>
TL_INLINE void pack_rows(T* packed, index n, index depth, RowAt&& row_at) {
  using namespace detail;
  const PackedLayout<T, Vectors> layout(n, depth);
  auto* out = reinterpret_cast<Groups<T>*>(packed);
  if constexpr (kHasThin<T>) {
    if (is_thin<T>(n, depth)) {
      return pack_thin<T>(out, n, depth, [&](index j, index k, index count) TL_INLINE_LAMBDA {
        return target::load_bytes(row_at(j) + k, count * size_of<T>);
      });
    }
  }
  const char* rows[2 * kLanes<T>];
  TL_ROLLED for (index j = 0; j < n; j += kLanes<T>) {
    TL_ROLLED for (index r = 0; r < 2 * kLanes<T>; ++r) {
      rows[r] = reinterpret_cast<const char*>(row_at(min(j + r, n - 1)));
    }
    pack_band(out + layout.offset(j), layout.stride(j), rows, depth * size_of<T>);
  }
  write_corrections(out, n, layout);
}

// From row_at(k)[j].
template <int Vectors, class T, class Extent, class RowAt>
TL_INLINE void pack_columns(T* packed, Extent n, index depth, RowAt&& row_at) {
  using namespace detail;
  constexpr int G = kGroup<T>;
  constexpr index kDistance = 32;
  const PackedLayout<T, Vectors> layout(n, depth);
  auto* out = reinterpret_cast<Groups<T>*>(packed);
  if constexpr (kHasThin<T>) {
    if (is_thin<T>(n, depth)) {
      return pack_thin<T>(out, n, depth, [&](index j, index k, index count) TL_INLINE_LAMBDA {
        T column[G * kLanes<T>];
        TL_ROLLED for (index i = 0; i < count; ++i) column[i] = row_at(k + i)[j];
        return target::load_bytes(column, count * size_of<T>);
      });
    }
  }
  TL_ROLLED for (index g = 0; g < layout.groups; ++g) {
    const T* rows[G];
    const T* ahead[G];
    TL_UNROLL for (int r = 0; r < G; ++r) {
      rows[r] = row_at(min(g * G + r, depth - 1));
      ahead[r] = row_at(min(g * G + r + kDistance, depth - 1));
      __builtin_prefetch(ahead[r] + max(n - 1, 0), 0, 2);
    }
    // Past the depth, the last row was read again and must count as zero.
    const auto live = SignedLike<T>(~UnsignedLike<T>{0} >> 8 * size_of<T> * max(0, (g + 1) * G - depth));
    const auto pack = [&](Groups<T>* to, index j, auto lanes)
                          TL_INLINE_LAMBDA { *to = interleave(rows, j, lanes) & live; };
    const auto prefetch = [&](index j) TL_INLINE_LAMBDA {
      TL_UNROLL for (int r = 0; r < G; ++r) __builtin_prefetch(ahead[r] + j, 0, 2);
    };
    Groups<T>* panel = out + g * Vectors;
    TL_ROLLED for (index j = 0; j < layout.wide_columns; j += layout.kPanel) {
      TL_UNROLL for (int v = 0; v < Vectors; ++v) {
        if (v % G == 0) prefetch(j + v * kLanes<T>);
        pack(panel + v, j + v * kLanes<T>, Full<kLanes<T>>{});
      }
      panel += Vectors * (layout.groups + kCorrected<T>);
    }
    if constexpr (!is_multiple<Extent, Vectors * kLanes<T>>) {
      for_vectors_in<kLanes<T>, Extent>(layout.wide_columns, n, [&](index j, auto lanes) TL_INLINE_LAMBDA {
        prefetch(j);
        pack(out + layout.offset(j) + g, j, lanes);
      });
    }
  }
  write_corrections(out, n, layout);
}

}  // namespace tl
