// Arithmetic, bit operations and comparisons, with NumPy's meaning. Integers wrap, and nothing traps.
#pragma once

#include "target.h"

namespace tl {
namespace detail {

// Lanes on which +, - and * cannot overflow, and the way back from them to T's range.
template <class T, int N>
TL_INLINE auto wrapping(Vec<T, N> v) {
  return as<Choose<is_float<T>, T, UnsignedLike<T>>>(v.raw);
}
template <class T, class V>
TL_INLINE Vec<T, width_of<V>> wrap(V v) {
  if constexpr (sizeof(T) >= 4) {
    return {as<T>(v)};
  } else if constexpr (is<T, i8> || is<T, i16>) {
    constexpr int kSpare = 32 - 8 * sizeof(T);
    return {as<i32>(as<u32>(v) << kSpare) >> kSpare};
  } else {
    return {as<i32>(v) & ((1 << 8 * sizeof(T)) - 1)};
  }
}

template <class V>
TL_INLINE auto sign_bit(V v) {
  return as_signed(v) & lowest<SignedLike<LaneOf<V>>>;
}
template <class V>
TL_INLINE V magnitude(V v) {
  return (V)(as_signed(v) & highest<SignedLike<LaneOf<V>>>);
}
template <class V>
TL_INLINE auto is_number(V v) {
  return v == v;  // NOLINT(misc-redundant-expression): false for NaN.
}

// Applies a float64 function, usually the C library's, to one lane after another.
template <auto Fn, class V, class... More>
TL_OUTLINE V each_lane(V v, More... more) {
  TL_ROLLED for (int i = 0; i < width_of<V>; ++i) v[i] = LaneOf<V>(Fn(v[i], more[i]...));
  return v;
}

inline f64 scalar_power(f64 a, f64 b) { return __builtin_pow(a, b); }

inline f64 scalar_remainder(f64 a, f64 b) {
  const f64 rest = __builtin_fmod(a, b);
  if (rest == 0) return __builtin_copysign(0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

// From the exact remainder, because a / b may round up to a whole number. Each step rounds to T, as NumPy's
// do.
template <class T>
T scalar_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = T(__builtin_fmod(a, b));
  const T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
  if (quotient == 0) return T(__builtin_copysign(0, a / b));
  const T whole = T(__builtin_floor(quotient));
  return quotient - whole > T(0.5) ? whole + 1 : whole;
}

// Floor division of integers by divisors other than 0 and -1, which would trap.
template <class V>
TL_INLINE V floor_quotient(V a, V b) {
  V quotient{};
  if constexpr (is<LaneOf<V>, i32>) {
    // There is no vector division of integers, but float64 never rounds such a quotient to a whole number.
    using Wide = Raw<f64, width_of<V>>;
    quotient =
        __builtin_convertvector(__builtin_convertvector(a, Wide) / __builtin_convertvector(b, Wide), V);
  } else {
    // Clang 16 folds a division of vectors wrongly if the divisor is chosen from constants that include a 0.
    TL_UNROLL for (int i = 0; i < width_of<V>; ++i) quotient[i] = a[i] / b[i];
  }
  return quotient + ((quotient * b != a) & ((a ^ b) < 0));
}

}  // namespace detail

template <class T, int N>
TL_INLINE Vec<T, N> add(Vec<T, N> a, Vec<T, N> b) {
  return detail::wrap<T>(detail::wrapping(a) + detail::wrapping(b));
}
template <class T, int N>
TL_INLINE Vec<T, N> sub(Vec<T, N> a, Vec<T, N> b) {
  return detail::wrap<T>(detail::wrapping(a) - detail::wrapping(b));
}
template <class T, int N>
TL_INLINE Vec<T, N> mul(Vec<T, N> a, Vec<T, N> b) {
  return detail::wrap<T>(detail::wrapping(a) * detail::wrapping(b));
}
// A product of floats that is about to be added to something, in one rounding where the target can.
template <class T, int N>
struct Product {
  Vec<T, N> a;
  Vec<T, N> b;
};
template <class T, int N>
TL_INLINE Product<T, N> product(Vec<T, N> a, Vec<T, N> b) {
  return {a, b};
}
template <class T, int N>
TL_INLINE Vec<T, N> add(Vec<T, N> a, Product<T, N> b) {
  return {target::add_product(a.raw, b.a.raw, b.b.raw)};
}
template <class T, int N>
TL_INLINE Vec<T, N> add(Product<T, N> a, Vec<T, N> b) {
  return add(b, a);
}

template <class T, int N>
TL_INLINE Vec<T, N> divide(Vec<T, N> a, Vec<T, N> b) {
  static_assert(detail::is_float<T>);
  return {a.raw / b.raw};
}
template <class T, int N>
TL_INLINE Vec<T, N> neg(Vec<T, N> a) {
  return detail::wrap<T>(-detail::wrapping(a));
}
template <class T, int N>
TL_INLINE Vec<T, N> abs(Vec<T, N> a) {
  if constexpr (detail::is_float<T>) {
    return {detail::magnitude(a.raw)};
  } else {
    return {a.raw < 0 ? neg(a).raw : a.raw};
  }
}

template <class T, int N>
TL_INLINE Vec<T, N> minimum(Vec<T, N> a, Vec<T, N> b) {
  if constexpr (detail::is_float<T>) {
    return {detail::is_number(b.raw) ? target::smaller(b.raw, a.raw) : b.raw};
  } else {
    return {a.raw < b.raw ? a.raw : b.raw};
  }
}
template <class T, int N>
TL_INLINE Vec<T, N> maximum(Vec<T, N> a, Vec<T, N> b) {
  if constexpr (detail::is_float<T>) {
    return {detail::is_number(b.raw) ? target::larger(b.raw, a.raw) : b.raw};
  } else {
    return {a.raw > b.raw ? a.raw : b.raw};
  }
}
template <class T, int N>
TL_INLINE Vec<T, N> relu(Vec<T, N> a) {
  if constexpr (detail::is_float<T>) {
    return {target::larger(Vec<T, N>{}.raw, a.raw)};
  } else {
    return maximum(a, Vec<T, N>{});
  }
}

// An integer divisor of 0 gives 0.
template <class T, int N>
TL_INLINE Vec<T, N> floor_divide(Vec<T, N> a, Vec<T, N> b) {
  if constexpr (detail::is_float<T>) {
    return {detail::each_lane<detail::scalar_floor_divide<T>>(a.raw, b.raw)};
  } else {
    const auto traps = (b.raw == 0) | (b.raw == -1);
    return {traps ? neg(a).raw & b.raw : detail::floor_quotient(a.raw, traps ? 1 : b.raw)};
  }
}
template <class T, int N>
TL_INLINE Vec<T, N> remainder(Vec<T, N> a, Vec<T, N> b) {
  if constexpr (detail::is_float<T>) {
    return {detail::each_lane<detail::scalar_remainder>(a.raw, b.raw)};
  } else {
    return {sub(a, mul(floor_divide(a, b), b)).raw & (b.raw != 0)};
  }
}

// A negative integer exponent truncates the result: to 0, unless the base is 1 or -1.
template <class T, int N>
TL_INLINE Vec<T, N> power(Vec<T, N> base, Vec<T, N> exponent) {
  if constexpr (detail::is_float<T>) {
    return {detail::each_lane<detail::scalar_power>(base.raw, exponent.raw)};
  } else {
    const auto vanishes = (exponent.raw < 0) & (base.raw != 1) & (base.raw != -1);
    auto square = detail::wrapping(base);
    auto result = detail::broadcast<decltype(square)>(1);
    for (auto bits = exponent.raw < 0 ? exponent.raw & 1 : exponent.raw; detail::any(bits != 0); bits >>= 1) {
      result = (bits & 1) != 0 ? result * square : result;
      square *= square;
    }
    return {detail::wrap<T>(result).raw & ~vanishes};
  }
}

template <class T, int N>
TL_INLINE Vec<T, N> bit_and(Vec<T, N> a, Vec<T, N> b) {
  return {a.raw & b.raw};
}
template <class T, int N>
TL_INLINE Vec<T, N> bit_or(Vec<T, N> a, Vec<T, N> b) {
  return {a.raw | b.raw};
}
template <class T, int N>
TL_INLINE Vec<T, N> bit_xor(Vec<T, N> a, Vec<T, N> b) {
  return {a.raw ^ b.raw};
}
template <class T, int N>
TL_INLINE Vec<T, N> bit_not(Vec<T, N> a) {
  return {a.raw ^ (detail::is<T, u8> ? 0xff : -1)};
}

// A count that is negative, or not below the width, shifts every bit out.
template <class T, int N>
TL_INLINE Vec<T, N> shift_left(Vec<T, N> a, Vec<T, N> count) {
  constexpr int kLast = 8 * sizeof(detail::Widened<T>) - 1;
  const auto by = detail::wrapping(count);
  return detail::wrap<T>(by > kLast ? 0 : detail::wrapping(a) << (by & kLast));
}
template <class T, int N>
TL_INLINE Vec<T, N> shift_right(Vec<T, N> a, Vec<T, N> count) {
  constexpr int kLast = 8 * sizeof(detail::Widened<T>) - 1;
  const auto by = detail::wrapping(count);
  return {a.raw >> detail::as_signed(by > kLast ? kLast : by)};
}

template <class T, int N>
TL_INLINE Vec<boolean, N> equal(Vec<T, N> a, Vec<T, N> b) {
  return {detail::cast<i32>(a.raw == b.raw)};
}
template <class T, int N>
TL_INLINE Vec<boolean, N> not_equal(Vec<T, N> a, Vec<T, N> b) {
  return {detail::cast<i32>(a.raw != b.raw)};
}
template <class T, int N>
TL_INLINE Vec<boolean, N> less(Vec<T, N> a, Vec<T, N> b) {
  return {detail::cast<i32>(a.raw < b.raw)};
}
template <class T, int N>
TL_INLINE Vec<boolean, N> less_equal(Vec<T, N> a, Vec<T, N> b) {
  return {detail::cast<i32>(a.raw <= b.raw)};
}

template <class T, int N>
TL_INLINE Vec<T, N> where(Vec<boolean, N> mask, Vec<T, N> a, Vec<T, N> b) {
  return {detail::cast<detail::SignedLike<T>>(mask.raw) ? a.raw : b.raw};
}

template <class T, int N>
TL_INLINE Vec<T, N> floor(Vec<T, N> a) {
  return {target::round<target::Rounding::kDown>(a.raw)};
}
template <class T, int N>
TL_INLINE Vec<T, N> ceil(Vec<T, N> a) {
  return {target::round<target::Rounding::kUp>(a.raw)};
}
// Halves go to the even neighbour.
template <class T, int N>
TL_INLINE Vec<T, N> round(Vec<T, N> a) {
  return {target::round<target::Rounding::kNearest>(a.raw)};
}
template <class T, int N>
TL_INLINE Vec<T, N> sqrt(Vec<T, N> a) {
  return {target::sqrt(a.raw)};
}
template <class T, int N>
TL_INLINE Vec<T, N> rsqrt(Vec<T, N> a) {
  return {1 / target::sqrt(a.raw)};
}

}  // namespace tl
