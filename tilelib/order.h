// The order that top-k and sort share: by value, with -0 equal to +0 and NaN after every number in either
// direction, and then by position. An item whose index is -1 is absent, whatever its value.
#pragma once

#include "reduce.h"

namespace tl::detail {

inline constexpr i32 kAbsent = -1;

// Arrays in the work area have this many spare items, so that whole vectors can be read and written at their
// end.
inline constexpr index kSlack = 64;

template <class T>
using Key = SignedLike<T>;

// Integers that ascend in the wanted order.
template <bool Descending, class V>
TL_INLINE auto order_keys(V v) {
  if constexpr (is_float<LaneOf<V>>) {
    const auto size = as_signed(magnitude(v));
    const auto keys = (Descending ? as_signed(v) >= 0 : as_signed(v) < 0) ? -size : size;
    return is_number(v) ? keys : highest<Key<LaneOf<V>>>;
  } else {
    return Descending ? ~v : v;
  }
}

// A bit for each live lane whose item is present.
template <class V, class Lanes>
TL_INLINE u32 present_bits(V indices, Lanes lanes) {
  return target::greater_bits(fill_dead(indices, kAbsent, lanes), broadcast<V>(kAbsent));
}

template <class T>
TL_INLINE void fill_absent(T* values, i32* indices, index first, index last) {
  TL_ROLLED for (index i = first; i < last; ++i) {
    values[i] = lowest<T>;
    indices[i] = kAbsent;
  }
}

// Takes the next array of `count` items from the work area.
template <class T>
TL_INLINE T* carve(void*& work, index count) {
  T* array = static_cast<T*>(work);
  work = array + (count + kSlack) / 16 * 16;
  return array;
}

// For each lane of `keys`, how many of all[0, count) are smaller.
template <class V>
TL_INLINE auto count_smaller(V keys, const LaneOf<V>* all, index count) {
  decltype(as_signed(keys)) smaller{};
  TL_ROLLED for (index i = 0; i < count; ++i) smaller = all[i] < keys ? smaller + 1 : smaller;
  return smaller;
}

}  // namespace tl::detail
