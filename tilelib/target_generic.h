// Target operations in plain C++, for the targets that have no instruction for them.
#pragma once

#include "vec.h"

namespace tl::target {

using namespace detail;

// The values are x86's rounding immediates.
enum class Rounding { kNearest = 8, kDown = 9, kUp = 10 };

namespace generic {

// Adding this to a small float rounds it to an integer, which the low bits of the sum then hold.
inline constexpr f32 kRoundingShift = 0x1.8p23f;

template <class V>
TL_INLINE V load_unaligned(const void* p) {
  V v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

template <int N, class T>
TL_OUTLINE Raw<Widened<T>, N> load_first(const T* p, index count) {
  Raw<Widened<T>, N> v{};
  TL_UNROLL for (int i = 0; i < N; ++i) {
    if (i < count) v[i] = p[i];
  }
  return v;
}

template <class T, class V>
TL_INLINE void store_selected(T* p, V v, u32 bits) {
  TL_UNROLL for (int i = 0; i < width_of<V>; ++i) {
    if (bits >> i & 1) p[i] = T(v[i]);
  }
}

template <class T, class V>
TL_OUTLINE void store_first(T* p, V v, index count) {
  store_selected(p, v, (1U << count) - 1);
}

template <class V>
TL_INLINE V load_bytes(const void* p, index count) {
  if (count == sizeof(V)) return load_unaligned<V>(p);
  V v{};
  __builtin_memcpy(&v, p, count);
  return v;
}

template <class V>
TL_INLINE void store_bytes(void* p, V v, index count) {
  if (count == sizeof v) {
    __builtin_memcpy(p, &v, sizeof v);
  } else {
    __builtin_memcpy(p, &v, count);
  }
}

template <class T, class V>
TL_INLINE index compress(T* p, V v, u32 bits) {
  index count = 0;
  TL_UNROLL for (int i = 0; i < width_of<V>; ++i) {
    p[count] = v[i];
    count += bits >> i & 1;
  }
  return count;
}

template <class V>
TL_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}
template <class V>
TL_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

template <class V>
TL_INLINE auto from_i64(V v) {
  return cast<f32>(v);
}

TL_INLINE void keep_order() {}

template <class V>
TL_INLINE void finish(V&) {}

template <class V>
TL_INLINE void claim_register(V, V, V) {}

template <class V>
TL_INLINE const char* tied(const char* p, V) {
  return p;
}

template <class V>
TL_INLINE auto gather(const f32* table, V at) {
  Raw<f32, width_of<V>> found;
  TL_UNROLL for (int i = 0; i < width_of<V>; ++i) found[i] = table[at[i]];
  return found;
}

template <class V>
TL_INLINE auto round_pairs(V a, V b) {
  const auto rounded = [](V v) TL_INLINE_LAMBDA {
    const auto bits = as<u32>(v);
    return v == v ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;  // NOLINT(misc-redundant-expression)
  };
  return as<i32>(rounded(a) >> 16 | (rounded(b) & 0xffff0000));
}

// In two steps, so that both factors are normal and only the last product rounds. The shifts drop all but
// the low nine bits, which hold the exponents.
template <class V>
TL_INLINE V scale(V v, V n) {
  const auto biased = as<u32>(n + (kRoundingShift + 2 * 127));
  const auto half = biased >> 1;
  return v * as<f32>(half << 23) * as<f32>((biased - half) << 23);
}

}  // namespace generic
}  // namespace tl::target
