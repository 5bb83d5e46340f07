// AVX2 with FMA and F16C.
#pragma once

#include "target_x86.h"

namespace tl::target {

template <class V>
TL_INLINE void claim_register(V a, V b, V c) {
  V claimed;
  asm volatile("" : "=&v"(claimed) : "v"(a), "v"(b), "v"(c));
}

using generic::gather;
using generic::round_pairs;
using generic::scale;
using generic::store_bytes;
using generic::store_selected;

template <class T, int N>
TL_INLINE auto live_mask(Part<N> lanes) {
  return lane_numbers<Raw<SignedLike<T>, N>>() < SignedLike<T>(lanes.count);
}

template <class T, int N>
TL_INLINE auto load(const T* p, Part<N> lanes) {
  if constexpr (sizeof(T) < 4) {
    return lanes.count == N ? load(p, Full<N>{}) : generic::load_first<N>(p, lanes.count);
  } else {
    Raw<T, N> v;
    asm("vmaskmovps %1, %2, %0" : "=x"(v) : "m"(memory<N>(p)), "x"(live_mask<T>(lanes)));
    return v;
  }
}

template <class V>
TL_INLINE Halves<width_of<V>> narrow_to_halves(V v) {
  constexpr int kTop = width_of<V> - 4;
  const auto low = __builtin_shufflevector(v, v, 0, 1, 2, 3);
  const auto high = __builtin_shufflevector(v, v, kTop, kTop + 1, kTop + 2, kTop + 3);
  return as<u16>(__builtin_ia32_packusdw128(low, high));
}

template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Full<N>) {
  if constexpr (sizeof(T) == 1) {
    const auto halves = as<i16>(narrow_to_halves(v & 0xff));
    const auto bytes = __builtin_ia32_packuswb128(halves, halves);
    __builtin_memcpy(p, &bytes, N);
  } else if constexpr (sizeof(T) == 2) {
    const auto halves = narrow_to_halves(is<T, u16> ? v : v & 0xffff);
    __builtin_memcpy(p, &halves, N * sizeof(T));
  } else {
    __builtin_memcpy(p, &v, sizeof v);
  }
}
template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Part<N> lanes) {
  if (lanes.count == N) {
    store(p, v, Full<N>{});
  } else if constexpr (sizeof(T) < 4) {
    generic::store_first(p, v, lanes.count);
  } else if (__builtin_constant_p(lanes.count)) {
    // A masked store takes a dozen cycles on AMD's cores, and no load can be forwarded from it.
    __builtin_memcpy(p, &v, lanes.count * sizeof(T));
  } else {
    asm("vmaskmovps %1, %2, %0" : "+m"(memory<N>(p)) : "x"(v), "x"(live_mask<T>(lanes)));
  }
}

// The load does the broadcast, which leaves one shuffle within each half of the register.
TL_INLINE auto load_high_halves(const bf16* p) {
  constexpr Raw<u32, 8> kSources{0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                                 0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff};
  static constexpr Raw<u32, 8> kInMemory = kSources;
  Raw<i32, 8> v;
  asm("vbroadcasti128 %1, %0; vpshufb %2, %0, %0" : "=&x"(v) : "m"(memory<8>(p)), "m"(kInMemory));
  return v;
}

TL_INLINE auto load_bytes(const void* p, index count) { return generic::load_bytes<Raw<i32, 8>>(p, count); }

template <class V>
TL_INLINE u32 mask_bits(V mask) {
  u32 bits;
  TL_FLOAT_ASM("vmovmsk", "%1, %0", "=r"(bits) : "x"(mask))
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

// For each selection of N lanes of `Words` 32-bit words, the selected words' numbers, four bits each.
template <int N, int Words>
struct CompressTable {
  u32 sources[1 << N] = {};
  constexpr CompressTable() {
    for (u32 bits = 1; bits < 1 << N; ++bits) {
      const u32 first = __builtin_ctz(bits);
      sources[bits] = sources[bits & (bits - 1)] << 4 * Words | (Words == 1 ? first : 0x22 * first + 0x10);
    }
  }
};
template <int N, int Words>
static constexpr CompressTable<N, Words> kCompressTable;

template <class T, class V>
TL_INLINE index compress(T* p, V v, u32 bits) {
  using Words = Raw<u32, sizeof(V) / 4>;
  const Words sources = kCompressTable<width_of<V>, sizeof(T) / 4>.sources[bits] >> lane_numbers<Words>() * 4;
  if constexpr (sizeof(V) == 32) {
    asm("vpermd %0, %1, %0" : "+x"(v) : "x"(sources));
  } else {
    asm("vpermilps %1, %0, %0" : "+x"(v) : "x"(sources));
  }
  __builtin_memcpy(p, &v, sizeof v);
  return __builtin_popcount(bits);
}

template <Rounding Mode, class V>
TL_INLINE V round(V v) {
  V result;
  TL_FLOAT_ASM("vround", "%2, %1, %0", "=x"(result) : "x"(v), "i"(int(Mode)))
  return result;
}

template <class V>
TL_INLINE V look_up(const f32* table, V at) {
  V low;
  V high;
  asm("vpermps %2, %t1, %t0" : "=x"(low) : "x"(at), "m"(memory<8>(table)));
  asm("vpermps %2, %t1, %t0" : "=x"(high) : "x"(at), "m"(memory<8>(table + 8)));
  return as<i32>(as<u32>(at) << 28) < 0 ? high : low;
}

template <class T, class V>
TL_INLINE V dot(V sum, V a, V b) {
  static_assert(is<T, i16>, "AVX2 has a dot product for i16 only");
  return dot_i16(sum, a, b);
}
template <class Sum, class V>
Sum dot_broadcast(Sum sum, const bf16* p, V b) = delete;

}  // namespace tl::target
