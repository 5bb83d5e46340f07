// Indices that come from data: what gathers and scatters need beyond plain loads and stores.
#pragma once

#include "launch.h"
#include "stream.h"

namespace tl {

template <class T>
TL_INLINE index at(T item) {
  if constexpr (detail::is<T, boolean>) {
    return __builtin_bit_cast(u8, item) != 0;
  } else {
    return item;
  }
}

// Whether n indices all lie in [lowest, size). If not, it reports the first that does not.
template <class T>
TL_OUTLINE bool validate(Runtime* runtime, index failure, const T* indices, index n, index lowest,
                         index size) {
  for (index i = 0; i < n; ++i) {
    if (indices[i] < lowest || indices[i] >= size) return fail(runtime, failure, indices[i], size);
  }
  return true;
}

// The same, while copying them one by one. A gather could not take a few from a masked store without a stall.
template <class T>
TL_INLINE bool validate_into(T* copy, Runtime* runtime, index failure, const T* indices, index n,
                             index lowest, index size) {
  TL_ROLLED for (index i = 0; i < n; ++i) {
    const T item = indices[i];
    if (item < lowest || item >= size) [[unlikely]] {
      return fail(runtime, failure, item, size);
    }
    copy[i] = item;
  }
  return true;
}

// Stores each live lane, in order, where `target(lane)` points, unless that is null.
template <class T, int N, class Lanes, class Target>
TL_INLINE void store_present(Vec<T, N> v, Lanes lanes, Target&& target) {
  T nowhere;
  store_each(v, lanes, [&](index lane) TL_INLINE_LAMBDA {
    T* p = target(lane);
    return p != nullptr ? p : &nowhere;
  });
}

// What a matmul reads in place of an absent row.
template <class T, index N>
TL_INLINE const T* zeros() {
  static T row[N];  // not const, so that it takes no room in the file
  return row;
}

// Starts to fetch a row that the hardware could not foresee. The address need not be valid.
template <class T>
TL_INLINE void prefetch_row(const T* row, index n) {
  constexpr index kLine = 64;
  constexpr index kMost = 32 * kLine;  // beyond that, the hardware has caught on
  const index bytes = min(n * static_cast<index>(sizeof(T)), kMost);
  for (index byte = 0; byte < bytes; byte += kLine) prefetch(reinterpret_cast<const char*>(row) + byte);
}

}  // namespace tl
