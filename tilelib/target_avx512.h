// AVX-512 F, BW, DQ and VL, with the BF16 and VNNI dot products where they are enabled.
#pragma once

#include "target_x86.h"

namespace tl::target {

using generic::claim_register;

template <int N>
TL_INLINE u16 live_bits(Part<N> lanes) {
  return u16((1U << lanes.count) - 1);
}
TL_INLINE u64 first_bits(index count) { return count < 64 ? (u64{1} << count) - 1 : ~u64{0}; }

template <class T, int N>
TL_INLINE auto load(const T* p, Part<N> lanes) {
  using V = Raw<Widened<T>, N>;
  V v;
  if constexpr (sizeof(T) < 4) {
    TL_WIDENING_ASM("%1, %0%{%2%}%{z%}", "=v"(v) : "m"(memory<N>(p)), "Yk"(live_bits(lanes)))
  } else {
    TL_FLOAT_ASM("vmovu", "%1, %0%{%2%}%{z%}", "=v"(v) : "m"(memory<N>(p)), "Yk"(live_bits(lanes)))
  }
  return v;
}

template <class V>
TL_INLINE Halves<width_of<V>> narrow_to_halves(V v) {
  Halves<width_of<V>> halves;
  asm("vpmovdw %1, %0" : "=v"(halves) : "v"(v));
  return halves;
}

template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Full<N>) {
  if constexpr (sizeof(T) == 1) {
    asm("vpmovdb %1, %0" : "=m"(memory<N>(p)) : "v"(v));
  } else if constexpr (sizeof(T) == 2) {
    asm("vpmovdw %1, %0" : "=m"(memory<N>(p)) : "v"(v));
  } else {
    __builtin_memcpy(p, &v, sizeof v);
  }
}
template <class T, class V>
TL_INLINE void store_selected(T* p, V v, u16 bits) {
  if constexpr (sizeof(T) == 1) {
    asm("vpmovdb %1, %0%{%2%}" : "+m"(memory<width_of<V>>(p)) : "v"(v), "Yk"(bits));
  } else if constexpr (sizeof(T) == 2) {
    asm("vpmovdw %1, %0%{%2%}" : "+m"(memory<width_of<V>>(p)) : "v"(v), "Yk"(bits));
  } else {
    TL_FLOAT_ASM("vmovu", "%1, %0%{%2%}", "+m"(memory<width_of<V>>(p)) : "v"(v), "Yk"(bits))
  }
}
template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Part<N> lanes) {
  // No load can be forwarded from a masked store.
  if (__builtin_constant_p(lanes.count) && lanes.count == 1) {
    const T item = static_cast<T>(v[0]);
    return (void)__builtin_memcpy(p, &item, sizeof item);
  }
  store_selected(p, v, live_bits(lanes));
}

TL_INLINE auto load_high_halves(const bf16* p) {
  return as<i32>(as<u32>(load((const u16*)p, Full<16>{})) << 16);
}

TL_INLINE auto load_bytes(const void* p, index count) {
  // Masked loads stream from memory a quarter more slowly on AMD's processors.
  if (__builtin_constant_p(count) && count == 64) return load((const i32*)p, Full<16>{});
  Raw<i32, 16> v;
  asm("vmovdqu8 %1, %0%{%2%}%{z%}" : "=v"(v) : "m"(memory<64>((const char*)p)), "Yk"(first_bits(count)));
  return v;
}
template <class V>
TL_INLINE void store_bytes(void* p, V v, index count) {
  asm("vmovdqu8 %1, %0%{%2%}" : "+m"(memory<64>((char*)p)) : "v"(v), "Yk"(first_bits(count)));
}

// Predicates that mean the same for integers and for floats.
enum class Comparison { kEqual = 0, kLess = 1 };

template <Comparison Predicate, class V>
TL_INLINE u32 compare_bits(V a, V b) {
  u32 bits;
  if constexpr (is<LaneOf<V>, i32>) {
    asm("vpcmpd %3, %2, %1, %0" : "=k"(bits) : "v"(a), "v"(b), "i"(int(Predicate)));
  } else if constexpr (is<LaneOf<V>, i64>) {
    asm("vpcmpq %3, %2, %1, %0" : "=k"(bits) : "v"(a), "v"(b), "i"(int(Predicate)));
  } else {
    TL_FLOAT_ASM("vcmp", "%3, %2, %1, %0", "=k"(bits) : "v"(a), "v"(b), "i"(int(Predicate)))
  }
  return bits;
}
template <class V>
TL_INLINE u32 greater_bits(V a, V b) {
  return compare_bits<Comparison::kLess>(b, a);
}
template <class V>
TL_INLINE u32 equal_bits(V a, V b) {
  return compare_bits<Comparison::kEqual>(a, b);
}

// In the register and then a plain store: compressing straight into memory is microcoded on Zen 4.
template <class T, class V>
TL_INLINE index compress(T* p, V v, u32 bits) {
  TL_FLOAT_ASM("vcompress", "%0, %0%{%1%}", "+v"(v) : "Yk"(bits))
  __builtin_memcpy(p, &v, sizeof v);
  return __builtin_popcount(bits);
}

template <Rounding Mode, class V>
TL_INLINE V round(V v) {
  V result;
  TL_FLOAT_ASM("vrndscale", "%2, %1, %0", "=v"(result) : "v"(v), "i"(int(Mode)))
  return result;
}
template <class V>
TL_INLINE V scale(V v, V n) {
  V result;
  asm("vscalefps %2, %1, %0" : "=v"(result) : "v"(v), "v"(n));
  return result;
}

template <class V>
TL_INLINE V look_up(const f32* table, V at) {
  V result;
  asm("vpermps %2, %g1, %g0" : "=v"(result) : "v"(at), "m"(memory<16>(table)));
  return result;
}

// From registers, 32 floats at a time: a gather instruction is slower on AMD's processors, and on Intel's
// that are guarded against Downfall. The table has 256.
template <class V>
TL_INLINE auto gather(const f32* table, V at) {
  Raw<f32, 16> found[8];
  TL_UNROLL for (int t = 0; t < 8; ++t) {
    found[t] = as<f32>(at);
    asm("vpermi2ps %2, %1, %0"
        : "+v"(found[t])
        : "v"(load(table + 32 * t, Full<16>{})), "m"(memory<16>(table + 32 * t + 16)));
  }
  TL_UNROLL for (int step = 1; step < 8; step *= 2) {
    TL_UNROLL for (int t = 0; t < 8; t += 2 * step) found[t] =
        (at & 32 * step) != 0 ? found[t + step] : found[t];
  }
  return found[0];
}

template <class V>
TL_INLINE auto round_pairs(V a, V b) {
  constexpr Raw<u16, 32> kSideBySide{0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                     8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  Raw<i32, 16> pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0; vpermw %0, %3, %0" : "=&v"(pairs) : "v"(a), "v"(b), "v"(kSideBySide));
  return pairs;
}

#ifdef __AVX512BF16__
inline constexpr bool kHasBf16 = true;
#else
inline constexpr bool kHasBf16 = false;
#endif

// For i8, the bytes of `a` are taken as unsigned.
template <class T, class Sum, class V>
TL_INLINE Sum dot(Sum sum, V a, V b) {
  if constexpr (is<T, bf16>) {
    static_assert(is<T, bf16> == kHasBf16, "a bf16 dot product needs AVX512BF16");
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else if constexpr (is<T, i8>) {
    static_assert(is<T, i8> == kHasByteDot, "an i8 dot product needs AVX512VNNI");
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else if constexpr (kHasByteDot) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    sum = dot_i16(sum, a, b);
  }
  return sum;
}

template <class Sum, class V>
TL_INLINE Sum dot_broadcast(Sum sum, const bf16* p, V b) {
  asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(b), "m"(memory<2>(p)));
  return sum;
}
template <class Sum, class V>
TL_INLINE Sum dot_broadcast(Sum sum, const i8* p, V a) {
  asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(a), "m"(memory<4>(p)));
  return sum;
}

}  // namespace tl::target
