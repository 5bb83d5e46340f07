// AArch64's NEON, with the i8 and bf16 dot products where they are enabled. Instructions are written as
// assembly because GCC's and Clang's builtins differ, and <arm_neon.h> takes longer to compile than a kernel.
#pragma once

#include "target_generic.h"

// An instruction on v, in its form for the lanes of V. Half a register is worked on as a whole one.
#define TL_UNARY_ASM(name, v)                     \
  if constexpr (sizeof(LaneOf<V>) == 4) {         \
    asm(name " %0.4s, %1.4s" : "=w"(v) : "w"(v)); \
  } else {                                        \
    asm(name " %0.2d, %1.2d" : "=w"(v) : "w"(v)); \
  }

namespace tl::target {

inline constexpr int kVectorBytes = 16;
inline constexpr int kRegisters = 32;
inline constexpr bool kHasFma = true;
inline constexpr bool kHasHalf = true;
inline constexpr bool kDotIsUnsigned = false;
inline constexpr bool kHasPairDot = false;
#ifdef __ARM_FEATURE_DOTPROD
inline constexpr bool kHasByteDot = true;
#else
inline constexpr bool kHasByteDot = false;
#endif

using generic::claim_register;
using generic::gather;
using generic::larger;  // FMAX and FMAXNM treat NaN and -0 otherwise.
using generic::round_pairs;
using generic::scale;
using generic::smaller;
using generic::store_bytes;
using generic::store_selected;

// Up to 8 bytes, for the start of a register.
template <int Bytes>
TL_INLINE auto load_low(const void* p) {
  if constexpr (Bytes == 2) {
    return u32{generic::load_unaligned<u16>(p)};
  } else {
    return generic::load_unaligned<Choose<Bytes == 4, u32, u64>>(p);
  }
}

// The low lanes of T in `from`, as lanes that are twice as wide.
template <class V, class T, class From>
TL_INLINE V lengthen(From from) {
  V v;
  if constexpr (is<T, i8>) {
    asm("sxtl %0.8h, %1.8b" : "=w"(v) : "w"(from));
  } else if constexpr (is<T, u8>) {
    asm("uxtl %0.8h, %1.8b" : "=w"(v) : "w"(from));
  } else if constexpr (is<T, i16>) {
    asm("sxtl %0.4s, %1.4h" : "=w"(v) : "w"(from));
  } else if constexpr (is<T, u16>) {
    asm("uxtl %0.4s, %1.4h" : "=w"(v) : "w"(from));
  } else {
    static_assert(is<T, f16>);
    asm("fcvtl %0.4s, %1.4h" : "=w"(v) : "w"(from));
  }
  return v;
}

// The 32-bit lanes of v, truncated to T, side by side.
template <class T, class V>
TL_INLINE auto shorten(V v) {
  Raw<T, 8 / sizeof(T)> narrow;
  if constexpr (sizeof(T) == 1) {
    asm("xtn %0.4h, %1.4s; xtn %0.8b, %0.8h" : "=w"(narrow) : "w"(v));
  } else {
    asm("xtn %0.4h, %1.4s" : "=w"(narrow) : "w"(v));
  }
  return narrow;
}

template <class T, int N>
TL_INLINE auto load(const T* p, Full<N>) {
  using V = Raw<Widened<T>, N>;
  if constexpr (sizeof(T) == 1) {
    return lengthen<V, i16>(lengthen<Raw<i16, 8>, T>(load_low<N>(p)));
  } else if constexpr (sizeof(T) == 2) {
    return lengthen<V, T>(load_low<2 * N>(p));
  } else {
    return generic::load_unaligned<V>(p);
  }
}
template <class T, int N>
TL_INLINE auto load(const T* p, Part<N> lanes) {
  return lanes.count == N ? load(p, Full<N>{}) : generic::load_first<N>(p, lanes.count);
}

template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Full<N>) {
  if constexpr (sizeof(T) < 4) {
    const auto narrow = shorten<T>(v);
    __builtin_memcpy(p, &narrow, N * sizeof(T));
  } else {
    __builtin_memcpy(p, &v, sizeof v);
  }
}
template <class T, class V, int N>
TL_INLINE void store(T* p, V v, Part<N> lanes) {
  if (lanes.count == N) {
    store(p, v, Full<N>{});
  } else {
    generic::store_first(p, v, lanes.count);
  }
}

TL_INLINE auto load_bytes(const void* p, index count) { return generic::load_bytes<Raw<i32, 4>>(p, count); }

template <class T>
TL_INLINE auto load_as_halves(const T* p) {
  return lengthen<Raw<i16, 8>, T>(load_low<8>(p));
}
TL_INLINE auto load_high_halves(const bf16* p) {
  Raw<i32, 4> v;
  asm("shll %0.4s, %1.4h, #16" : "=w"(v) : "w"(load_low<8>(p)));
  return v;
}
TL_INLINE auto load_from_half(const f16* p) { return lengthen<Raw<f32, 4>, f16>(load_low<8>(p)); }

template <class V>
TL_INLINE auto from_half(V bits) {
  return lengthen<Raw<f32, width_of<V>>, f16>(shorten<u16>(bits));
}
template <class V>
TL_INLINE auto to_half(V v) {
  Raw<u16, 4> halves;
  asm("fcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(v));
  return lengthen<Raw<i32, width_of<V>>, u16>(halves);
}

// Lane by lane, because Clang 16 converts a vector through f64, which rounds twice.
template <class V>
TL_INLINE auto from_i64(V v) {
  Raw<f32, width_of<V>> result{};
  TL_UNROLL for (int i = 0; i < width_of<V>; ++i) {
    f32 lane;
    asm("scvtf %s0, %x1" : "=w"(lane) : "r"(v[i]));
    result[i] = lane;
  }
  return result;
}

// Only loads read memory here, so the compiler has no reason to repeat one.
template <class V>
TL_INLINE void keep_in_register(V&) {}

using generic::finish;
using generic::tied;

// GCC schedules before it allocates registers here, and would hoist a tile's loads until its sums spill.
TL_INLINE void keep_order() { asm volatile(""); }

template <class Mask>
TL_INLINE u32 mask_bits(Mask mask) {
  const Mask bits = mask & 1 << lane_numbers<Mask>();
  if constexpr (width_of<Mask> == 2) {
    return u32(bits[0] | bits[1]);
  } else {
    Mask sum;
    asm("addv %s0, %1.4s" : "=w"(sum) : "w"(bits));
    return sum[0];
  }
}
template <class V>
TL_INLINE u32 greater_bits(V a, V b) {
  return mask_bits(a > b);
}
template <class V>
TL_INLINE u32 equal_bits(V a, V b) {
  return mask_bits(a == b);
}

// The bytes of v that `sources` numbers.
template <class V>
TL_INLINE V pick_bytes(V v, Raw<u8, 16> sources) {
  V picked;
  asm("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(picked) : "w"(v), "w"(sources));
  return picked;
}

// For each selection of four lanes, the numbers of the selected bytes.
struct CompressTable {
  u32 sources[16][4] = {};
  constexpr CompressTable() {
    for (u32 bits = 0; bits < 16; ++bits) {
      for (u32 lane = 0, count = 0; lane < 4; ++lane) {
        if (bits >> lane & 1) sources[bits][count++] = 0x03020100 + 0x04040404 * lane;
      }
    }
  }
};
static constexpr CompressTable kCompressTable;

template <class T, class V>
TL_INLINE index compress(T* p, V v, u32 bits) {
  if constexpr (width_of<V> == 2) {
    return generic::compress(p, v, bits);
  } else {
    v = pick_bytes(v, generic::load_unaligned<Raw<u8, 16>>(kCompressTable.sources[bits]));
    __builtin_memcpy(p, &v, sizeof v);
    return __builtin_popcount(bits);
  }
}

template <class V>
TL_INLINE V fma(V a, V b, V c) {
  if constexpr (sizeof(LaneOf<V>) == 4) {
    asm("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
  } else {
    asm("fmla %0.2d, %1.2d, %2.2d" : "+w"(c) : "w"(a), "w"(b));
  }
  return c;
}
template <class V>
TL_INLINE V add_product(V c, V a, V b) {
  return fma(a, b, c);
}
template <class V>
TL_INLINE V horner_step(V a, V b, V c) {
  return fma(a, b, c);
}

template <class V>
TL_INLINE V sqrt(V v) {
  TL_UNARY_ASM("fsqrt", v)
  return v;
}

template <Rounding Mode, class V>
TL_INLINE V round(V v) {
  if constexpr (Mode == Rounding::kNearest) {
    TL_UNARY_ASM("frintn", v)
  } else if constexpr (Mode == Rounding::kDown) {
    TL_UNARY_ASM("frintm", v)
  } else {
    TL_UNARY_ASM("frintp", v)
  }
  return v;
}

// TBL takes its table in consecutive registers, for which there is no constraint.
template <class V>
TL_INLINE V look_up(const f32* table, V at) {
  auto bytes = (as<u32>(at) & 15) * 0x04040404 + 0x03020100;
  asm("ld1 {v28.4s-v31.4s}, %1; tbl %0.16b, {v28.16b-v31.16b}, %0.16b"
      : "+w"(bytes)
      : "Q"(*reinterpret_cast<const f32(*)[16]>(table))
      : "v28", "v29", "v30", "v31");
  return as<f32>(bytes);
}

template <class V>
TL_INLINE V shuffle_bytes(V v, V at) {
  return pick_bytes(v, as<u8>(at));
}
template <class V>
V multiply_pairs(V a, V b) = delete;

// The assembler refuses SDOT and BFDOT unless they are enabled. BFDOT rounds to odd.
template <class T, class Sum, class V>
TL_INLINE Sum dot(Sum sum, V a, V b) {
  if constexpr (is<T, bf16>) {
    asm("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
  } else if constexpr (is<T, i8>) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
  } else {
    // Separate statements, so that the compiler shares each shuffle among the sums of a tile.
    constexpr Raw<u8, 16> kEvensThenOdds{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    const V x = pick_bytes(a, kEvensThenOdds);
    const V y = pick_bytes(b, kEvensThenOdds);
    asm("smlal %0.4s, %1.4h, %2.4h" : "+w"(sum) : "w"(x), "w"(y));
    asm("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(x), "w"(y));
  }
  return sum;
}

template <class Sum, class V>
TL_INLINE Sum dot_broadcast(Sum sum, const bf16* p, V b) {
  asm("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(sum) : "w"(b), "w"(load_low<4>(p)));
  return sum;
}
template <class Sum, class V>
TL_INLINE Sum dot_broadcast(Sum sum, const i8* p, V a) {
  asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(a), "w"(load_low<4>(p)));
  return sum;
}

}  // namespace tl::target
