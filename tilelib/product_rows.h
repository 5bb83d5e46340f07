// What the forms of a product share.
#pragma once

#include "transpose.h"

namespace tl::detail {

// Where the i8 dot product takes one side as unsigned, streamed bytes get 128 added, and the sums start from
// a correction for that, which is stored like one more step of depth.
template <class T>
inline constexpr bool kCorrected = is<T, i8> && target::kDotIsUnsigned;
inline constexpr i32 kByteSigns = i32(0x80808080);

template <class T>
using Accumulator = Choose<is<T, bf16>, f32, Widened<T>>;

template <class T, class Sums>
TL_INLINE Sums multiply_add(Sums sum, Groups<T> a, Groups<T> b) {
  if constexpr (kGroup<T> > 1) {
    return target::dot<T>(sum, a, b);
  } else if constexpr (is_float<T>) {
    return target::fma(as<T>(a), as<T>(b), sum);
  } else {
    return as<T>(as_unsigned(a) * as_unsigned(b) + as_unsigned(sum));
  }
}

// Hides a value from the optimiser, which then neither derives others from it nor hoists what depends on it.
// Either would take registers that the hot loop cannot spare.
template <class T>
TL_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class T>
TL_INLINE const T* advanced(const T* p, index bytes) {
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(p) + bytes);
}

// Prefetches the line `at` bytes into each row. After their `bytes`, they carry on into the `next` rows.
template <int Rows, class T>
TL_INLINE void prefetch_rows(const T* const* rows, const T* const* next, index at, index bytes) {
  rows = opaque(at < bytes ? rows : next);
  at -= at < bytes ? 0 : bytes;
  TL_UNROLL for (int r = 0; r < Rows; ++r) __builtin_prefetch(advanced(rows[r], at));
}

}  // namespace tl::detail
