// Any processor: 16-byte vectors and no instruction by name. With TL_EMULATE_WIDE it has the vectors and the
// dot products of the widest target instead, slowly, so that code for that can be tested without it.
#pragma once

#include "target_generic.h"

namespace tl::target {

#ifdef TL_EMULATE_WIDE
inline constexpr int kVectorBytes = 64;
inline constexpr int kRegisters = 32;
#else
inline constexpr int kVectorBytes = 16;
inline constexpr int kRegisters = 16;
#endif
inline constexpr bool kHasFma = false;
inline constexpr bool kHasHalf = false;
inline constexpr bool kDotIsUnsigned = true;
inline constexpr bool kHasByteDot = true;
inline constexpr bool kHasPairDot = false;

using generic::claim_register;
using generic::compress;
using generic::finish;
using generic::from_i64;
using generic::gather;
using generic::keep_order;
using generic::larger;
using generic::round_pairs;
using generic::scale;
using generic::smaller;
using generic::store_bytes;
using generic::store_selected;
using generic::tied;

template <class T, int N>
TL_INLINE auto load(const T* p, Full<N>) {
  return cast<Widened<T>>(generic::load_unaligned<Raw<T, N>>(p));
}
template <class T, int N>
TL_INLINE auto load(const T* p, Part<N> lanes) {
  return lanes.count == N ? load(p, Full<N>{}) : generic::load_first<N>(p, lanes.count);
}

template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Full<N>) {
  const auto narrow = cast<T>(v);
  __builtin_memcpy(p, &narrow, sizeof narrow);
}
template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Part<N> lanes) {
  generic::store_first(p, v, lanes.count);
}

TL_INLINE auto load_bytes(const void* p, index count) {
  return generic::load_bytes<Raw<i32, kVectorBytes / 4>>(p, count);
}

template <class T>
TL_INLINE auto load_as_halves(const T* p) {
  return cast<i16>(generic::load_unaligned<Raw<T, kVectorBytes / 2>>(p));
}
TL_INLINE auto load_high_halves(const bf16* p) {
  return as<i32>(as<u32>(load(reinterpret_cast<const u16*>(p), Full<kVectorBytes / 4>{})) << 16);
}

template <class V>
TL_INLINE void keep_in_register(V&) {}

template <class Mask>
TL_INLINE u32 mask_bits(Mask mask) {
  u32 bits = 0;
  TL_UNROLL for (int i = 0; i < width_of<Mask>; ++i) bits |= u32(mask[i]) & 1U << i;
  return bits;
}
template <class V>
TL_INLINE u32 greater_bits(V a, V b) {
  return mask_bits(a > b);
}
template <class V>
TL_INLINE u32 equal_bits(V a, V b) {
  return mask_bits(a == b);
}

template <class V>
TL_INLINE V fma(V a, V b, V c) {
  return a * b + c;
}
template <class V>
TL_INLINE V add_product(V c, V a, V b) {
  return fma(a, b, c);
}
template <class V>
TL_INLINE V horner_step(V a, V b, V c) {
  return fma(a, b, c);
}

// A float32 root that is rounded twice, through float64, is still rounded correctly.
template <class V>
TL_INLINE V sqrt(V v) {
  TL_UNROLL for (int i = 0; i < width_of<V>; ++i) v[i] = LaneOf<V>(__builtin_sqrt(v[i]));
  return v;
}

template <Rounding Mode, class V>
TL_INLINE V round(V v) {
  constexpr LaneOf<V> kAllWhole = is<LaneOf<V>, f32> ? 0x1p23 : 0x1p52;
  const auto sign = as_signed(v) & lowest<SignedLike<LaneOf<V>>>;
  const V magnitude = (V)(as_signed(v) ^ sign);
  V whole = (V)(as_signed(magnitude + kAllWhole - kAllWhole) | sign);
  if constexpr (Mode == Rounding::kDown) whole = whole > v ? whole - 1 : whole;
  if constexpr (Mode == Rounding::kUp) whole = whole < v ? whole + 1 : whole;
  return magnitude < kAllWhole ? (V)(as_signed(whole) | sign) : v;
}

template <class V>
TL_INLINE V look_up(const f32* table, V at) {
  const auto entries = as<i32>(at) & 15;
  TL_UNROLL for (int i = 0; i < width_of<V>; ++i) at[i] = table[entries[i]];
  return at;
}

template <class T, class Sum, class V>
TL_INLINE Sum dot(Sum sum, V a, V b) {
  constexpr int kBits = 8 * sizeof(T);
  TL_UNROLL for (int up = 32 - kBits; up >= 0; up -= kBits) {
    const auto x = as<u32>(a) << up;
    const auto y = as<u32>(b) << up;
    if constexpr (is<T, bf16>) {
      sum += as<f32>(x & 0xffff0000) * as<f32>(y & 0xffff0000);
    } else {
      const auto left = is<T, i8> ? as<i32>(x >> (32 - kBits)) : as<i32>(x) >> (32 - kBits);
      sum = as<i32>(as<u32>(sum) + as<u32>(left * (as<i32>(y) >> (32 - kBits))));
    }
  }
  return sum;
}
template <class Sum, class V>
TL_INLINE Sum dot_broadcast(Sum sum, const bf16* p, V b) {
  return dot<bf16>(sum, broadcast<V>(generic::load_unaligned<i32>(p)), b);
}
template <class Sum, class V>
TL_INLINE Sum dot_broadcast(Sum sum, const i8* p, V a) {
  return dot<i8>(sum, a, broadcast<V>(generic::load_unaligned<i32>(p)));
}

template <class V>
TL_INLINE V shuffle_bytes(V v, V at) {
  auto result = as<u8>(v);
  TL_ROLLED for (int i = 0; i < kVectorBytes; ++i) result[i] = as<u8>(v)[(i & -16) + (as<u8>(at)[i] & 15)];
  return (V)result;
}
template <class V>
V multiply_pairs(V a, V b) = delete;

template <class T>
void load_from_half(const T* p) = delete;

template <class V>
void from_half(V v) = delete;
template <class V>
void to_half(V v) = delete;

}  // namespace tl::target
