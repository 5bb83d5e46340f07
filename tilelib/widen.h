// Rows that lie in memory in a narrower type than a product multiplies: bf16, f16, f8 or small integers for
// f32, and bytes for i16.
#pragma once

#include "convert.h"
#include "product_rows.h"
#include "shapes.h"

namespace tl {
namespace detail {

// How a row of S becomes registers of T. One step gives `kParts` of those.
template <class S, class T>
struct Widening {
  static constexpr bool kThroughHalf = (is<S, f8> || is<S, e5m2>) && target::kHasHalf;
  static constexpr int kParts = kThroughHalf ? 2 : 1;
  static constexpr index kPart = target::kVectorBytes / size_of<T>;
  static constexpr index kStep = kParts * kPart;

  // Converting from memory needs none of the shuffles that converting halves of a register does.
  Raw<u16, target::kVectorBytes / 2> halves;

  TL_INLINE Groups<T> read(const S* p, int part) {
    if constexpr (is<S, T>) {
      const auto bits = target::load_bytes(p, target::kVectorBytes);
      return kCorrected<T> ? as<SignedLike<T>>(bits ^ kByteSigns) : as<SignedLike<T>>(bits);
    } else if constexpr (is<T, i16>) {
      return as<i32>(target::load_as_halves(p));
    } else if constexpr (kThroughHalf) {
      if (part == 0) {
        const auto bytes = target::load_as_halves(reinterpret_cast<const i8*>(p));
        halves = is<S, f8> ? f8_as_half(bytes) : as<u16>(bytes) << 8;
      }
      return as<i32>(target::load_from_half(reinterpret_cast<const Choose<kThroughHalf, f16, S>*>(&halves) +
                                            part * kPart));
    } else if constexpr (is<S, f16> && target::kHasHalf) {
      return as<i32>(target::load_from_half(p));
    } else if constexpr (is<S, bf16>) {
      return target::load_high_halves(p);
    } else {
      return as_signed(convert<T>(load(p, Full<kLanes<T>>{})).raw);
    }
  }

  // What the sums lack for it.
  static constexpr int kFactor = kThroughHalf && is<S, f8> ? kHalfOverF8 : 1;
};

template <class S, class T>
TL_OUTLINE void widen_row(T* out, const S* row, index depth) {
  using Reader = Widening<S, T>;
  constexpr int kAtOnce = 4;
  index k = 0;
  TL_ROLLED for (; k + kAtOnce * Reader::kPart <= depth; k += kAtOnce * Reader::kPart) {
    Reader reader;
    TL_UNROLL for (int part = 0; part < kAtOnce; ++part) {
      auto v = reader.read(row + k + part / Reader::kParts * Reader::kStep, part % Reader::kParts);
      if constexpr (Reader::kFactor != 1) v = as<i32>(as<f32>(v) * Reader::kFactor);
      __builtin_memcpy(out + k + part * Reader::kPart, &v, sizeof v);
    }
  }
  for_vectors_in<kLanes<T>, index>(k, depth, [&](index at, auto lanes) TL_INLINE_LAMBDA {
    store(out + at, convert<T>(load(row + at, lanes)), lanes);
  });
}

// Rows from `first` on that have just been widened, and what fetches the next ones meanwhile.
template <class T, class Next>
struct NearRows {
  T* items;
  index first;
  index stride;
  Next next;

  TL_INLINE const T* operator()(index i) const { return items + (i - first) * stride; }
};

template <class T, class Next>
NearRows(T*, index, index, Next) -> NearRows<T, Next>;

template <class RowAt>
inline constexpr bool kAreNear = false;
template <class T, class Next>
inline constexpr bool kAreNear<NearRows<T, Next>> = true;

}  // namespace detail

// How many rows a matmul widens at a time: few, so that they stay in L1, and a multiple of most tiles' rows.
inline constexpr index kWidenedRows = shapes::widened_rows(target::kVectorBytes);

// A matmul's rows, and room for `kWidenedRows` of them as T, each rounded up to cache lines, and one more.
template <class T, class RowAt>
struct NarrowRows {
  T* room;
  RowAt row_at;

  // Gives the distance between the rows.
  TL_INLINE index widen(index first, index last, index depth) const {
    constexpr index kLine = detail::kCacheLine / detail::size_of<T>;
    // An odd number of lines, so that the rows fall into different sets of the cache.
    const index stride = (detail::ceil_div(depth, kLine) | 1) * kLine;
    TL_ROLLED for (index i = first; i < last; ++i) {
      detail::widen_row(room + (i - first) * stride, row_at(i), depth);
    }
    return stride;
  }
};
template <class T, class RowAt>
TL_INLINE NarrowRows<T, RowAt> widened(char* room, RowAt row_at) {
  return {reinterpret_cast<T*>(room), row_at};
}

}  // namespace tl
