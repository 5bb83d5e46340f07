// Element types, extents, and arithmetic on indices.
#pragma once

#include "abi.h"

#define TL_INLINE [[gnu::always_inline, gnu::flatten]] inline
#define TL_INLINE_LAMBDA __attribute__((always_inline))
// For code that is large or rare, so that a kernel compiles it once however often it is used.
#define TL_OUTLINE [[gnu::noinline, maybe_unused]] static
// For a small function that is often called from a piece that is compiled without optimisation.
#if defined(__OPTIMIZE__) || defined(__clang__)
#define TL_OPTIMISED
#else
#define TL_OPTIMISED [[gnu::optimize("O1")]]
#endif
#ifdef __SANITIZE_ADDRESS__
#define TL_UNROLL  // Instrumenting every copy is slow, and checks nothing more.
#else
#define TL_UNROLL _Pragma("GCC unroll 16")
#endif
// Clang would unroll and vectorise these loops, at a cost in compile time. GCC leaves them alone at -O2.
#ifdef __clang__
#define TL_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#else
#define TL_ROLLED
#endif

namespace tl {

using i8 = __INT8_TYPE__;
using u8 = __UINT8_TYPE__;
using i16 = __INT16_TYPE__;
using u16 = __UINT16_TYPE__;
using i32 = __INT32_TYPE__;
using u32 = __UINT32_TYPE__;
using i64 = __INT64_TYPE__;
using u64 = __UINT64_TYPE__;
using f32 = float;
using f64 = double;

struct bf16 {
  u16 bits;
};
struct f16 {
  u16 bits;
};
// The e4m3fn format: no infinities, and one NaN of each sign.
struct f8 {
  u8 bits;
};
// The top byte of an f16.
struct e5m2 {
  u8 bits;
};
// The exponent of an f32, with no zero and no infinity: 0 is 2^-127, and 255 is NaN.
struct e8m0 {
  u8 bits;
};
// Any byte but 0 loads as true; stores write 0 or 1.
struct boolean {
  u8 bits;
};

// An extent or a stride is an `index` or, where it is known at compile time, `fixed<Value>`.
template <index Value>
struct Fixed {
  constexpr operator index() const { return Value; }
};
template <index Value>
inline constexpr Fixed<Value> fixed{};

namespace detail {

template <class A, class B>
inline constexpr bool is = __is_same(A, B);

template <bool Condition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool Condition, class A, class B>
using Choose = typename Choice<Condition, A, B>::Type;

template <class T>
inline constexpr index size_of = sizeof(T);
template <class T>
inline constexpr bool is_float = is<T, f32> || is<T, f64>;
template <class T>
using SignedLike = Choose<sizeof(T) == 8, i64, i32>;
template <class T>
using UnsignedLike = Choose<sizeof(T) == 8, u64, u32>;

template <class T>
constexpr T highest_of() {
  if constexpr (is_float<T>) {
    return T(__builtin_inf());
  } else {
    return T(~u64{0} >> (64 - 8 * sizeof(T) + !is<T, u8>));
  }
}
template <class T>
inline constexpr T highest = highest_of<T>();
template <class T>
inline constexpr T lowest = T(-highest<T> - !is_float<T>);
template <>
inline constexpr u8 lowest<u8> = 0;

// Whether every value of the extent is a multiple of `Step`.
template <class Extent, index Step>
inline constexpr bool is_multiple = Step == 1;
template <index Value, index Step>
inline constexpr bool is_multiple<Fixed<Value>, Step> = Value % Step == 0;

// Whether the extent can be `Bound` or more.
template <class Extent, index Bound>
inline constexpr bool may_reach = true;
template <index Value, index Bound>
inline constexpr bool may_reach<Fixed<Value>, Bound> = Value >= Bound;

inline constexpr index kCacheLine = 64;
inline constexpr index kSizeLimit = index{1} << 62;

TL_INLINE constexpr index ceil_div(index a, index b) { return (a + b - 1) / b; }

}  // namespace detail

TL_INLINE constexpr index min(index a, index b) { return a < b ? a : b; }
TL_INLINE constexpr index max(index a, index b) { return a > b ? a : b; }

// Python's signs. A divisor of 0 gives 0, and the one quotient that overflows wraps.
TL_INLINE constexpr index floor_div(index a, index b) {
  if (b == 0) return 0;
  if (b == -1) return index(-u64(a));
  return a / b - (a % b != 0 && (a ^ b) < 0);
}
TL_INLINE constexpr index floor_mod(index a, index b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (a % b != 0 && (a ^ b) < 0 ? b : 0);
}

// Sizes in bytes saturate at 2^62, which no allocator grants.
TL_INLINE constexpr index size_mul(index a, index b) {
  index product = 0;
  return __builtin_mul_overflow(a, b, &product) ? detail::kSizeLimit : min(product, detail::kSizeLimit);
}
TL_INLINE constexpr index size_add(index a, index b) {
  index sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? detail::kSizeLimit : min(sum, detail::kSizeLimit);
}

}  // namespace tl
