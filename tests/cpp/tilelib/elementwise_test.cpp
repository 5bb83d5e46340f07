// Arithmetic and conversions against scalar references, on every pair of special values.
#include <algorithm>
#include <bit>

#include "support.h"

namespace tl::test {
namespace {

template <class T>
Exact exact(T value) {
  if constexpr (std::is_same_v<T, boolean>) {
    return value.bits;
  } else {
    return value;
  }
}

// Neighbouring lanes get different operands. The functions are pointers so that this compiles once for a
// type.
template <class T, class R, int N>
[[gnu::noinline]] void check_pairs(const char* name, void (*run)(R*, const T*, const T*),
                                   Exact (*reference)(T, T)) {
  const std::vector<T> values = special_values<T>();
  const size_t size = values.size();
  for (size_t pair = 0; pair < size * size; pair += N) {
    T a[N];
    T b[N];
    R out[N];
    for (int i = 0; i < N; ++i) {
      a[i] = values[(pair + i) % size];
      b[i] = values[((pair + i) / size + pair + i) % size];
    }
    run(out, a, b);
    for (int i = 0; i < N; ++i) {
      if (!check(exact(out[i]), reference(a[i], b[i]), name, a[i], b[i])) return;
    }
  }
}

// `vector` and `scalar` are expressions in a and b, of which the result is an R.
#define CHECK_OPERATION(R, vector, scalar)                  \
  check_pairs<T, R, N>(                                     \
      #vector,                                              \
      [](auto* out, const T* p, const T* q) {               \
        [[maybe_unused]] const auto a = load(p, Full<N>{}); \
        [[maybe_unused]] const auto b = load(q, Full<N>{}); \
        store(out, vector, Full<N>{});                      \
      },                                                    \
      []([[maybe_unused]] T a, [[maybe_unused]] T b) { return Exact(scalar); })

template <class T, int N>
void check_comparisons() {
  CHECK_OPERATION(boolean, equal(a, b), a == b);
  CHECK_OPERATION(boolean, not_equal(a, b), a != b);
  CHECK_OPERATION(boolean, less(a, b), a < b);
  CHECK_OPERATION(T, where(less_equal(a, b), a, b), a <= b ? a : b);
}

u64 power_modulo(u64 base, i64 exponent) {
  if (exponent < 0) return base == 1 || base == ~u64{0} ? power_modulo(base, exponent & 1) : 0;
  return exponent == 0 ? 1 : power_modulo(base * base, exponent / 2) * (exponent % 2 ? base : 1);
}

__int128 floored(__int128 a, __int128 b) { return b == 0 ? 0 : (a - (a % b + b) % b) / b; }

// The results are widened before they are stored, because a narrow store would hide a failure to wrap.
template <class T, int N = kWidth<T>>
void check_integers() {
  using R = std::common_type_t<T, i32>;
  constexpr u64 kBits = 8 * sizeof(T);
  CHECK_OPERATION(R, convert<R>(add(a, b)), T(u64(a) + u64(b)));
  CHECK_OPERATION(R, convert<R>(sub(a, b)), T(u64(a) - u64(b)));
  CHECK_OPERATION(R, convert<R>(mul(a, b)), T(u64(a) * u64(b)));
  CHECK_OPERATION(R, convert<R>(abs(a)), T(a > 0 ? u64(a) : -u64(a)));
  CHECK_OPERATION(R, convert<R>(minimum(relu(a), b)), std::min(std::max(a, T(0)), b));
  CHECK_OPERATION(R, convert<R>(floor_divide(a, b)), T(floored(a, b)));
  CHECK_OPERATION(R, convert<R>(remainder(a, b)), T(b == 0 ? 0 : a - floored(a, b) * b));
  CHECK_OPERATION(R, convert<R>(power(a, b)), T(power_modulo(a, b)));
  CHECK_OPERATION(R, convert<R>(bit_xor(bit_and(a, b), bit_or(bit_not(a), b))), T((a & b) ^ (~a | b)));
  CHECK_OPERATION(R, convert<R>(shift_left(a, b)), u64(b) < kBits ? T(u64(a) << b) : 0);
  CHECK_OPERATION(R, convert<R>(shift_right(a, b)), i64(a) >> std::min<u64>(b, 63));
  check_comparisons<T, N>();
}

TEST(Arithmetic, IntegersWrapAndNeverTrap) {
  check_integers<i8>();
  check_integers<u8>();
  check_integers<i16, kNarrow>();
  check_integers<i32>();
  check_integers<i64>();
}

template <class T, int N = kWidth<T>>
void check_floats() {
  CHECK_OPERATION(T, divide(add(a, b), mul(neg(a), sub(a, b))), (a + b) / (-a * (a - b)));
  CHECK_OPERATION(T, abs(a), std::abs(a));
  CHECK_OPERATION(T, minimum(a, b), std::isnan(b) ? b : std::min(a, b));
  CHECK_OPERATION(T, maximum(a, b), std::isnan(b) ? b : std::max(a, b));
  CHECK_OPERATION(T, relu(a), std::max(a, T(0)));
  CHECK_OPERATION(T, floor(a), std::floor(a));
  CHECK_OPERATION(T, ceil(a), std::ceil(a));
  CHECK_OPERATION(T, round(a), std::nearbyint(a));
  CHECK_OPERATION(T, sqrt(a), std::sqrt(a));
  CHECK_OPERATION(T, power(a, b), T(std::pow(f64(a), f64(b))));
  check_comparisons<T, N>();
}

TEST(Arithmetic, FloatsKeepSpecialValues) {
  check_floats<f32>();
  check_floats<f32, kNarrow>();
  check_floats<f64>();
}

TEST(Arithmetic, FloatDivisionFloorsAsNumPyDoes) {
  constexpr f32 kInf = INFINITY;
  constexpr f32 kCases[][4] = {{-9, 4, -3, 3},       {9, -4, -3, -3},          {-8, 4, -2, 0},
                               {8, -4, -2, -0.0f},   {0, -4, -0.0f, -0.0f},    {1, 0, kInf, NAN},
                               {0, 0, NAN, NAN},     {kInf, 2, NAN, NAN},      {3, kInf, 0, 3},
                               {-3, kInf, -1, kInf}, {1, 0.1f, 9, 0.09999999f}};
  for (const auto& [a, b, quotient, rest] : kCases) {
    const Full<kWide> lanes;
    check(floor_divide(splat(a, lanes), splat(b, lanes)).raw[1], quotient, "floor_divide", a, b);
    check(remainder(splat(a, lanes), splat(b, lanes)).raw[1], rest, "remainder", a, b);
  }
}

TEST(Arithmetic, IndicesFloorAndSizesSaturate) {
  for (const i64 a : special_values<i64>()) {
    for (const i64 b : special_values<i64>()) {
      check(floor_div(a, b), i64(floored(a, b)), "floor_div", a, b);
      check(floor_mod(a, b), i64(b == 0 ? 0 : a - floored(a, b) * b), "floor_mod", a, b);
      if (a < 0 || b < 0) continue;
      check(size_mul(a, b), std::min(Exact(a) * b, 0x1p62L), "size_mul", a, b);
      check(size_add(a, b), std::min(Exact(a) + b, 0x1p62L), "size_add", a, b);
    }
  }
}

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    return std::isnan(value) ? 0 : To(std::clamp<Exact>(value, Limits::min(), Limits::max()));
  } else {
    return To(value);
  }
}

template <class T, class To>
void check_conversion() {
  constexpr int N = std::min(kWidth<T>, kWidth<To>);
  using R = std::common_type_t<To, i32>;
  CHECK_OPERATION(R, convert<R>(convert<To>(a)), converted<To>(a));
}

template <class T, class... To>
void check_conversions() {
  constexpr int N = kWidth<T>;
  (check_conversion<T, To>(), ...);
  CHECK_OPERATION(T, convert<T>(bit_not(convert<boolean>(a))), a == 0);
}

TEST(Convert, FloatsSaturateAndIntegersWrap) {
  check_conversions<i8, u8, i64, f32>();
  check_conversions<u8, i8, i16, f64>();
  check_conversions<i16, i8, u8>();
  check_conversions<i32, i16, i64, f32, f64>();
  check_conversions<i64, u8, i32, f32, f64>();
  check_conversions<f32, i8, u8, i16, i32, i64, f64>();
  check_conversions<f64, i8, u8, i32, i64, f32>();
}

TEST(Convert, BitcastKeepsBits) {
  constexpr int N = kNarrow;
  {
    using T = i16;
    CHECK_OPERATION(f32, convert<f32>(bitcast<bf16>(a)), std::bit_cast<f32>(u32(a) << 16));
    CHECK_OPERATION(i32, convert<i32>(bitcast<i16>(bitcast<f16>(a))), a);
  }
  {
    using T = i8;
    CHECK_OPERATION(i32, convert<i32>(bitcast<u8>(a)), u8(a));
    CHECK_OPERATION(i8, bitcast<i8>(bitcast<boolean>(a)), a != 0);
  }
  using T = i64;
  CHECK_OPERATION(f64, bitcast<f64>(a), std::bit_cast<f64>(a));
}

// A small float format, straight from its definition.
struct Format {
  int exponent_bits;
  int mantissa_bits;
  u32 last_code;  // Infinity, or the largest number where there is none.
  f32 (*decode)(u32);
  u32 (*encode)(f32);

  u32 sign() const { return 1U << (exponent_bits + mantissa_bits); }
  bool has_infinity() const { return last_code % (1U << mantissa_bits) == 0; }
  // As if the exponents never ran out.
  f64 size(u32 code) const {
    const int exponent = code >> mantissa_bits;
    const u32 mantissa = code % (1U << mantissa_bits) + (u32{exponent != 0} << mantissa_bits);
    return std::ldexp(mantissa, std::max(exponent, 1) - (1 << (exponent_bits - 1)) + 1 - mantissa_bits);
  }
};

template <class T, int N>
Format format_of(int exponent_bits, int mantissa_bits, u32 last_code) {
  const auto decode = [](u32 code) {
    return convert<f32>(splat(T{decltype(T::bits)(code)}, Full<N>{})).raw[N - 1];
  };
  const auto encode = [](f32 value) {
    T out[N];
    store(out, convert<T>(splat(value, Full<N>{})), Full<N>{});
    return u32{out[N - 1].bits};
  };
  return {exponent_bits, mantissa_bits, last_code, decode, encode};
}

// Every code, and the floats at and on either side of every point where rounding changes.
void check_format(const Format& format) {
  const auto encodes = [&](f32 value, u32 code) {
    return check(format.encode(value), code, "encode", value) &&
           check(format.encode(-value), code | format.sign(), "encode", -value);
  };
  for (u32 code = 0; code < format.sign(); ++code) {
    f64 value = code > format.last_code ? NAN : format.size(code);
    if (code == format.last_code && format.has_infinity()) value = INFINITY;
    ASSERT_TRUE(check(format.decode(code), value, "decode", code) &&
                check(format.decode(code | format.sign()), -value, "decode negative", code));
    if (code >= format.last_code) continue;
    const f32 middle = (value + format.size(code + 1)) / 2;
    ASSERT_TRUE(encodes(value, code) && encodes(std::nextafter(middle, 0.0f), code) &&
                encodes(middle, code + code % 2) && encodes(std::nextafter(middle, INFINITY), code + 1));
  }
  encodes(std::numeric_limits<f32>::max(), format.last_code);
  encodes(INFINITY, format.last_code);
  encodes(format.decode(format.last_code) * 1.07f, format.last_code);
  for (const u32 nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xffffffffU}) {
    check(format.decode(format.encode(std::bit_cast<f32>(nan))), NAN, "round trip", nan);
  }
}

TEST(Convert, Bf16IsExhaustivelyRight) { check_format(format_of<bf16, kWide>(8, 7, 0x7f80)); }
TEST(Convert, F8IsExhaustivelyRight) { check_format(format_of<f8, kWide>(4, 3, 0x7e)); }
TEST(Convert, BytesBecomeBf16AsThroughFloat32) {
  for (int code = 0; code < 256; ++code) {
    const auto check_byte = [&](auto byte) {
      const auto v = splat(byte, Full<kWide>{});
      check(convert<f32>(convert<bf16>(v)).raw[0], convert<f32>(v).raw[0], "convert<bf16>", code);
    };
    check_byte(f8{u8(code)});
    check_byte(i8(code));
    check_byte(u8(code));
  }
}
TEST(Convert, F16IsExhaustivelyRight) {
  check_format(format_of<f16, kWide>(5, 10, 0x7c00));
  check_format(format_of<f16, kNarrow>(5, 10, 0x7c00));
}

}  // namespace
}  // namespace tl::test
