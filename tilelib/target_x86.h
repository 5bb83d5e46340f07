// What AVX2 and AVX-512 share. Instructions are written as assembly because GCC's and Clang's builtins
// differ, and because one template then serves every vector width.
#pragma once

#include "target_generic.h"

// One floating-point instruction, in its form for the lanes of V.
#define TL_FLOAT_ASM(name, operands, ...)   \
  if constexpr (sizeof(LaneOf<V>) == 4) {   \
    asm(name "ps " operands : __VA_ARGS__); \
  } else {                                  \
    asm(name "pd " operands : __VA_ARGS__); \
  }

// The load of a narrow T into 32-bit lanes.
#define TL_WIDENING_ASM(operands, ...)        \
  if constexpr (is<T, i8>) {                  \
    asm("vpmovsxbd " operands : __VA_ARGS__); \
  } else if constexpr (is<T, u8>) {           \
    asm("vpmovzxbd " operands : __VA_ARGS__); \
  } else if constexpr (is<T, i16>) {          \
    asm("vpmovsxwd " operands : __VA_ARGS__); \
  } else {                                    \
    asm("vpmovzxwd " operands : __VA_ARGS__); \
  }

namespace tl::target {

#ifdef __AVX512BW__
inline constexpr int kVectorBytes = 64;
inline constexpr int kRegisters = 32;
#else
inline constexpr int kVectorBytes = 32;
inline constexpr int kRegisters = 16;
#endif
inline constexpr bool kHasFma = true;
inline constexpr bool kHasHalf = true;
inline constexpr bool kDotIsUnsigned = true;
inline constexpr bool kHasPairDot = true;
#ifdef __AVX512VNNI__
inline constexpr bool kHasByteDot = true;
#else
inline constexpr bool kHasByteDot = false;
#endif

using generic::from_i64;
using generic::keep_order;

// The N elements at p as a memory operand, which tells the compiler what an instruction may touch.
template <int N, class T>
TL_INLINE auto& memory(T* p) {
  return *(char (*)[N * sizeof(T)]) p;
}

template <class T, int N>
TL_INLINE auto load(const T* p, Full<N>) {
  Raw<Widened<T>, N> v;
  if constexpr (sizeof(T) >= 4) {
    __builtin_memcpy(&v, p, sizeof v);
  } else {
    TL_WIDENING_ASM("%1, %0", "=v"(v) : "m"(memory<N>(p)))
  }
  return v;
}

template <class V>
TL_INLINE V larger(V a, V b) {
  V result;
  TL_FLOAT_ASM("vmax", "%2, %1, %0", "=v"(result) : "v"(a), "v"(b))
  return result;
}
template <class V>
TL_INLINE V smaller(V a, V b) {
  V result;
  TL_FLOAT_ASM("vmin", "%2, %1, %0", "=v"(result) : "v"(a), "v"(b))
  return result;
}
template <class V>
TL_INLINE V fma(V a, V b, V c) {
  TL_FLOAT_ASM("vfmadd231", "%2, %1, %0", "+v"(c) : "v"(a), "v"(b))
  return c;
}
// The compiler's own instruction, where it has one, leaves it free to choose the operands' places.
template <class V>
TL_INLINE V add_product(V c, V a, V b) {
#if __has_builtin(__builtin_elementwise_fma)
  if constexpr (sizeof(V) == kVectorBytes) return __builtin_elementwise_fma(a, b, c);
#elif __has_builtin(__builtin_ia32_vfmaddps256)
  if constexpr (is<V, Raw<f32, 8>>) return __builtin_ia32_vfmaddps256(a, b, c);
#endif
#if defined(__AVX512F__) && __has_builtin(__builtin_ia32_vfmaddps512_mask)
  constexpr int kCurrentRounding = 4;
  if constexpr (is<V, Raw<f32, 16>>) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, kCurrentRounding);
#endif
  return fma(a, b, c);
}
template <class V>
TL_INLINE V horner_step(V a, V b, V c) {
  TL_FLOAT_ASM("vfmadd213", "%2, %1, %0", "+v"(a) : "v"(b), "v"(c))
  return a;
}
template <class V>
TL_INLINE V sqrt(V v) {
  V result;
  TL_FLOAT_ASM("vsqrt", "%1, %0", "=v"(result) : "v"(v))
  return result;
}

// N 16-bit lanes, in a register of at least 128 bits.
template <int N>
using Halves = Raw<u16, (N < 8 ? 8 : N)>;

// Defined by each target, for lanes below 2^16.
template <class V>
TL_INLINE Halves<width_of<V>> narrow_to_halves(V v);

template <class V>
TL_INLINE auto from_half(V bits) {
  Raw<f32, width_of<V>> result;
  asm("vcvtph2ps %1, %0" : "=v"(result) : "v"(narrow_to_halves(bits)));
  return result;
}
template <class V>
TL_INLINE auto to_half(V v) {
  Halves<width_of<V>> halves;
  Raw<i32, width_of<V>> bits;
  asm("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(v));
  asm("vpmovzxwd %1, %0" : "=v"(bits) : "v"(halves));
  return bits;
}

// A whole register of 16-bit lanes, from bytes.
template <class T>
TL_INLINE auto load_as_halves(const T* p) {
  Raw<i16, kVectorBytes / 2> v;
  if constexpr (is<T, i8>) {
    asm("vpmovsxbw %1, %0" : "=v"(v) : "m"(memory<kVectorBytes / 2>(p)));
  } else {
    asm("vpmovzxbw %1, %0" : "=v"(v) : "m"(memory<kVectorBytes / 2>(p)));
  }
  return v;
}

TL_INLINE auto load_from_half(const f16* p) {
  Raw<f32, kVectorBytes / 4> v;
  asm("vcvtph2ps %1, %0" : "=v"(v) : "m"(memory<kVectorBytes / 4>(p)));
  return v;
}

template <class V>
TL_INLINE void keep_in_register(V& v) {
  asm("" : "+v"(v));
}

// In a long unrolled loop, Clang puts off work and keeps loaded values for later, until registers spill.
template <class V>
TL_INLINE void finish([[maybe_unused]] V& v) {
#ifdef __clang__
  asm volatile("" : "+v"(v));
#endif
}

template <class V>
TL_INLINE const char* tied(const char* p, V v) {
  asm("" : "+r"(p) : "v"(v));
  return p;
}

template <class V>
TL_INLINE V shuffle_bytes(V v, V at) {
  V result;
  asm("vpshufb %2, %1, %0" : "=v"(result) : "v"(v), "v"(at));
  return result;
}

template <class V>
TL_INLINE V multiply_pairs(V a, V b) {
  V result;
  asm("vpmaddubsw %2, %1, %0" : "=v"(result) : "v"(a), "v"(b));
  return result;
}

template <class V>
TL_INLINE V dot_i16(V sum, V a, V b) {
  V products;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=v"(products) : "v"(a), "v"(b));
  return sum;
}

}  // namespace tl::target
