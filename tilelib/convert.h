// Conversions between element types.
#pragma once

#include "arithmetic.h"
#include "load_store.h"

namespace tl {
namespace detail {

// The fields of f16, e5m2 or f8, for converting them without a target's help.
template <class T>
struct SmallFloat {
  static constexpr bool kHasInfinity = !is<T, f8>;
  static constexpr int kSignShift = 32 - 8 * sizeof(T);
  static constexpr int kMantissaBits = is<T, f16> ? 10 : is<T, f8> ? 3 : 2;
  static constexpr int kDroppedBits = 23 - kMantissaBits;
  static constexpr int kBias = kHasInfinity ? 15 : 7;
  static constexpr i32 kRebias = (127 - kBias) << 23;
  static constexpr f32 kSmallest = 1.0f / (1 << (kBias - 1 + kMantissaBits));
  // What too large a number becomes: infinity, or 448 for f8.
  static constexpr i32 kOverflow = kHasInfinity ? 31 << kMantissaBits : 0x7e;
  static constexpr i32 kNan = is<T, f16> ? 0x7fff : 0x7f;
};

// Drops the low bits, rounding to the nearest and halves to even.
template <int Bits, class V>
TL_INLINE auto round_off(V v) {
  const auto bits = as<u32>(v);
  return as<i32>((bits + ((1 << (Bits - 1)) - 1) + (bits >> Bits & 1)) >> Bits);
}

// The bits of an f16 that is `kHalfOverF8` times smaller, from sign-extended bytes in 16-bit lanes. That
// keeps subnormals what they are. The shift leaves a copy of the sign in the exponent's top bit, which must
// be set for NaN alone: only there does adding one carry that far.
inline constexpr int kHalfOverF8 = 256;
template <class V>
TL_INLINE auto f8_as_half(V bytes) {
  const auto bits = as<u16>(bytes) << 7;
  return bits ^ ((bits + 0x80) & 0x4000);
}

template <class T, int N>
TL_INLINE Raw<f32, N> decode(Vec<T, N> v) {
  if constexpr (is<T, bf16>) {
    return as<f32>(as<u32>(v.raw) << 16);
  } else if constexpr (is<T, f16> && target::kHasHalf) {
    return target::from_half(v.raw);
  } else if constexpr (is<T, e5m2>) {
    return decode(Vec<f16, N>{v.raw << 8});
  } else if constexpr (is<T, f8> && target::kHasHalf) {
    const auto bits = f8_as_half(v.raw | (v.raw & 0x80) << 1);
    return target::from_half(as<i32>(bits)) * f32(kHalfOverF8);
  } else if constexpr (is<T, e8m0>) {
    // The mantissa's top bit makes both the subnormal and NaN.
    return as<f32>(((v.raw + 1) & 0xfe) == 0 ? (v.raw << 23 | 0x400000) : v.raw << 23);
  } else {
    using Format = SmallFloat<T>;
    const auto code = v.raw & Format::kNan;
    auto bits = (code << Format::kDroppedBits) + Format::kRebias;
    bits = code < 1 << Format::kMantissaBits ? as<i32>(cast<f32>(code) * Format::kSmallest) : bits;
    bits = code >= (Format::kHasInfinity ? Format::kOverflow : Format::kNan) ? bits | 0x7f800000 : bits;
    return as<f32>(bits | sign_bit(as<u32>(v.raw) << Format::kSignShift));
  }
}

template <class T, class V>
TL_INLINE auto encode(V v) {
  if constexpr (is<T, bf16>) {
    // The processor's own conversion would flush subnormals.
    return is_number(v) ? round_off<16>(v) : as<i32>(as<u32>(v) >> 16 | 0x40);
  } else if constexpr (is<T, f16> && target::kHasHalf) {
    return target::to_half(v);
  } else if constexpr (is<T, e8m0>) {
    const auto nearest = as<i32>((as<u32>(target::smaller(v, broadcast<V>(0x1p127f))) + 0x400000) >> 23);
    return is_number(v) ? (as<i32>(v) < 0x600000 ? 0 : nearest) : 0xff;
  } else {
    using Format = SmallFloat<T>;
    // Floats next to this one are as far apart as the subnormals, so adding it rounds to one of those.
    constexpr f32 kShift = Format::kSmallest * 0x1p23f;
    const V size = magnitude(v);
    const auto subnormal = as<i32>(size + kShift) - __builtin_bit_cast(i32, kShift);
    const auto normal = round_off<Format::kDroppedBits>(as<i32>(size) - Format::kRebias);
    auto code = size < Format::kSmallest * (1 << Format::kMantissaBits) ? subnormal : normal;
    code = code < Format::kOverflow ? code : Format::kOverflow;
    return (is_number(v) ? code : Format::kNan) | as<i32>(as<u32>(sign_bit(v)) >> Format::kSignShift);
  }
}

template <class To, class V>
TL_INLINE auto truncate(V v) {
  using From = LaneOf<V>;
  v = target::larger(is_number(v) ? v : 0, broadcast<V>(From(lowest<To>)));
  if constexpr (sizeof(To) < sizeof(From)) {
    return cast<Widened<To>>(target::smaller(v, broadcast<V>(highest<To>)));
  } else {
    // The highest integer is not a float, so there is nothing to clamp to.
    const auto fits = v < -From(lowest<To>);
    return cast<To>(fits) ? cast<To>(fits ? v : 0) : highest<To>;
  }
}

}  // namespace detail

// Floats truncate and saturate to integers, with NaN as 0; integers wrap. The storage types convert from and
// to f32 only, rounding to the nearest; f8 and e8m0 saturate. Types of one byte also convert to bf16.
template <class To, class From, int N>
TL_INLINE Vec<To, N> convert(Vec<From, N> v) {
  using namespace detail;
  if constexpr (is<To, From>) {
    return v;
  } else if constexpr (is<From, boolean>) {
    return convert<To>(Vec<i32, N>{to_stored(v)});
  } else if constexpr (is<To, bf16> && sizeof(From) == 1) {
    // Every such value is a bf16, so nothing is rounded.
    return {as<i32>(as<u32>(convert<f32>(v).raw) >> 16)};
  } else if constexpr (__is_class(From)) {
    static_assert(is<To, f32>, "storage types convert to f32 only");
    return {decode(v)};
  } else if constexpr (is<To, boolean>) {
    return not_equal(v, Vec<From, N>{});
  } else if constexpr (__is_class(To)) {
    static_assert(is<From, f32>, "storage types convert from f32 only");
    return {encode<To>(v.raw)};
  } else if constexpr (is_float<From> && !is_float<To>) {
    return {truncate<To>(v.raw)};
  } else if constexpr (is<From, i64> && is<To, f32>) {
    return {target::from_i64(v.raw)};
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return {cast<Widened<To>>(v.raw)};
  } else {
    return wrap<To>(cast<Widened<To>>(v.raw));
  }
}

template <class To, class From, int N>
TL_INLINE Vec<To, N> bitcast(Vec<From, N> v) {
  static_assert(sizeof(To) == sizeof(From));
  return detail::from_stored<To>(detail::wrap<To>(detail::to_stored(v)).raw);
}

}  // namespace tl
