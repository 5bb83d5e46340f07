// Packs the matmul operand that sits in the lanes. The buffer is aligned to 64 bytes and has room for
// round_up(n, L) * (round_up(depth, G) * sizeof(T) + 4) bytes, where a register has L lanes of G elements.
#pragma once

#include "convert.h"
#include "product_rows.h"
#include "stream.h"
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

// Transposes a register's worth of rows, each `depth` long. As many rows again follow, to be packed next.
template <class T, class S>
TL_OUTLINE void pack_band(Groups<T>* out, index stride, const void* const* rows, index depth) {
  constexpr int N = kLanes<T>;
  constexpr index kStep = N * kGroup<T>;
  const auto read = [](const S* p, index count) TL_INLINE_LAMBDA {
    if constexpr (is<S, T>) {
      return (Groups<T>)target::load_bytes(p, count * size_of<T>);
    } else {
      return as_signed(convert<T>(load(p, Part<N>{count})).raw);
    }
  };
  Square<Groups<T>> square;
  for (index k = 0; k < depth; k += kStep, out += N * stride) {
    const index count = min(kStep, depth - k);
    const auto item = [&](int r) TL_INLINE_LAMBDA { return static_cast<const S*>(rows[r]) + k; };
    TL_UNROLL for (int r = 0; r < N; ++r) prefetch(item(N + r));
    const bool is_in_place = is<S, T> && count == kStep;
    TL_ROLLED for (int r = 0; r < N && !is_in_place; ++r) {
      square.set(r, count == kStep ? read(item(r), kStep) : read(item(r), count));
    }
    transpose_square<Groups<T>>(out, stride * size_of<Groups<T>>, is_in_place ? rows : square.starts,
                                is_in_place ? k * size_of<T> : 0, ceil_div(count, kGroup<T>));
  }
}

}  // namespace detail

// From row_at(j)[k]. Both of these widen what is narrower to f32, and advance fetchers by each element.
template <int Vectors, class T, class RowAt, class... Fetchers>
TL_INLINE void pack_rows(T* packed, index n, index depth, RowAt&& row_at, Fetchers&... fetchers) {
  using namespace detail;
  const PackedLayout<T, Vectors> layout(n, depth);
  auto* out = reinterpret_cast<Groups<T>*>(packed);
  using S = decltype(decayed(*row_at(0)));
  const void* rows[2 * kLanes<T>];
  TL_ROLLED for (index j = 0; j < n; j += kLanes<T>) {
    TL_ROLLED for (index r = 0; r < 2 * kLanes<T>; ++r) { rows[r] = row_at(min(j + r, n - 1)); }
    pack_band<T, S>(out + layout.offset(j), layout.stride(j), rows, depth);
    advance(min(kLanes<T>, n - j) * depth, fetchers...);
  }
  write_corrections(out, n, layout);
}

// From row_at(k)[j].
template <int Vectors, class T, class Extent, class RowAt, class... Fetchers>
TL_INLINE void pack_columns(T* packed, Extent n, index depth, RowAt&& row_at, Fetchers&... fetchers) {
  using namespace detail;
  constexpr int G = kGroup<T>;
  constexpr index kDistance = 32;
  using S = decltype(decayed(*row_at(0)));
  const PackedLayout<T, Vectors> layout(n, depth);
  auto* out = reinterpret_cast<Groups<T>*>(packed);
  TL_ROLLED for (index g = 0; g < layout.groups; ++g) {
    advance(G * n, fetchers...);
    const S* rows[G];
    const S* ahead[G];
    TL_UNROLL for (int r = 0; r < G; ++r) {
      rows[r] = row_at(min(g * G + r, depth - 1));
      ahead[r] = row_at(min(g * G + r + kDistance, depth - 1));
      __builtin_prefetch(ahead[r] + max(n - 1, 0), 0, 2);
    }
    // Past the depth, the last row was read again and must count as zero.
    const auto live = SignedLike<T>(~UnsignedLike<T>{0} >> 8 * size_of<T> * max(0, (g + 1) * G - depth));
    const auto pack = [&](Groups<T>* to, index j, auto lanes) TL_INLINE_LAMBDA {
      if constexpr (is<S, T>) {
        *to = interleave<T>(rows, j, lanes) & live;
      } else {
        *to = as_signed(convert<T>(load(rows[0] + j, lanes)).raw);
      }
    };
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
