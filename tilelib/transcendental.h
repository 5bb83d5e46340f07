// Transcendental functions: vectorised for f32, and through the C library for f64. The polynomials are
// minimax fits on the stated intervals. docs/tilelib.md gives the errors.
#pragma once

#include "arithmetic.h"

namespace tl {
namespace detail {

using target::generic::kRoundingShift;

// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
inline constexpr f32 kLn2High = 0x1.62ep-1f;
inline constexpr f32 kLn2Low = 0x1.0bfbe8p-15f;
inline constexpr f32 kNan = __builtin_nanf("");

template <class V>
TL_INLINE V add_product(V sum, V v, f32 factor) {
  return target::fma(v, broadcast<V>(factor), sum);
}

// Coefficients from the constant term up.
template <class V, class... Higher>
TL_INLINE V polynomial(V x, f32 constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return broadcast<V>(constant);
  } else {
    return target::horner_step(polynomial(x, higher...), x, broadcast<V>(constant));
  }
}

template <class V>
TL_INLINE V with_sign_of(V v, V size) {
  return as<f32>(as<i32>(size) ^ sign_bit(v));
}

// x = n ln(2) + r, with a whole n and |r| <= ln(2) / 2, for |x| up to 150.
template <class V>
TL_INLINE V nearest_exponent(V x) {
  return target::horner_step(x, broadcast<V>(0x1.715476p+0f), broadcast<V>(kRoundingShift)) - kRoundingShift;
}
template <class V>
TL_INLINE V subtract_ln2s(V x, V n) {
  return add_product(add_product(x, n, -kLn2High), n, -kLn2Low);
}

// exp(x) = 2^n exp(r).
template <class V>
TL_INLINE V exp_in_range(V x) {
  const V n = nearest_exponent(x);
  const V r = subtract_ln2s(x, n);
  return target::scale(
      polynomial(r, 1.0f, 0x1.fffff6p-1f, 0x1.fffdc4p-2f, 0x1.555a7ep-3f, 0x1.573acep-5f, 0x1.0fa13ap-7f), n);
}

template <class V>
TL_INLINE V exp_f32(V x) {
  return exp_in_range(target::smaller(broadcast<V>(150), target::larger(broadcast<V>(-150), x)));
}

template <class V>
TL_INLINE V exp2_f32(V x) {
  const V bounded = target::smaller(broadcast<V>(200), target::larger(broadcast<V>(-200), x));
  const V n = (bounded + kRoundingShift) - kRoundingShift;
  return target::scale(polynomial(bounded - n, 1.0f, 0x1.62e43p-1f, 0x1.ebfbdcp-3f, 0x1.c6af7ap-5f,
                                  0x1.3b2dd2p-7f, 0x1.5f0948p-10f, 0x1.417a9cp-13f),
                       n);
}

// exp(x) - 1 = 2^n (exp(r) - 1) + (2^n - 1). Both terms are halved, since 2^128 is no float.
template <class V>
TL_INLINE V expm1_f32(V x) {
  const V bounded = target::smaller(broadcast<V>(89), target::larger(broadcast<V>(-20), x));
  const V n = nearest_exponent(bounded);
  const V r = subtract_ln2s(bounded, n);
  const V curve =
      polynomial(r, 0.5f, 0x1.555554p-3f, 0x1.5554bp-5f, 0x1.11118ap-7f, 0x1.6d72cp-10f, 0x1.a032ccp-13f);
  const V half_power = target::scale(broadcast<V>(0.5f), n);
  const V half = target::fma(half_power, target::fma(r * r, curve, r), half_power - 0.5f);
  return magnitude(x) < 0x1p-25f ? x : half + half;
}

// x = 2^n (1 + f), with 1 + f between sqrt(1/2) and sqrt(2), and log(1 + f) = f + f^2 curve. `join` makes a
// logarithm from n, f and the curve.
template <class V, class Join>
TL_INLINE V logarithm(V x, Join join) {
  constexpr u32 kSqrtHalf = 0x3f3504f3;
  const auto subnormal = x < 0x1p-126f;
  const auto offset = as<u32>(subnormal ? x * 0x1p23f : x) - kSqrtHalf;
  const V n = cast<f32>((as<i32>(offset) >> 23) - (subnormal & 23));
  const V f = as<f32>((offset & 0x7fffff) + kSqrtHalf) - 1;
  const V curve = polynomial(f, -0x1.fffffap-2f, 0x1.5556f2p-2f, -0x1.0004acp-2f, 0x1.98d328p-3f,
                             -0x1.535b14p-3f, 0x1.317fc2p-3f, -0x1.250e82p-3f, 0x1.65f78ep-4f);
  const V result = join(n, f, curve);
  const V outside = x == 0 ? broadcast<V>(lowest<f32>) : broadcast<V>(kNan);
  return x > 0 ? (x < highest<f32> ? result : x) : outside;
}

// log(x) + small.
template <class V>
TL_INLINE V log_plus(V x, V small) {
  return logarithm(x, [&](V n, V f, V curve) TL_INLINE_LAMBDA {
    return add_product(f + target::fma(f * f, curve, add_product(small, n, kLn2Low)), n, kLn2High);
  });
}

// In these two, each constant factor is in two parts, and the small terms are added first.
template <class V>
TL_INLINE V log2_f32(V x) {
  return logarithm(x, [](V n, V f, V curve) TL_INLINE_LAMBDA {
    constexpr f32 kLog2E = 0x1.715476p+0f;
    return n + add_product(add_product(f * 0x1.4ae0cp-26f, f * f * curve, kLog2E), f, kLog2E);
  });
}
template <class V>
TL_INLINE V log10_f32(V x) {
  return logarithm(x, [](V n, V f, V curve) TL_INLINE_LAMBDA {
    constexpr f32 kLog10E = 0x1.bcb7b2p-2f;
    const V small =
        add_product(add_product(n * 0x1.3509f8p-18f, f, -0x1.5b235ep-27f), f * f * curve, kLog10E);
    return add_product(add_product(small, f, kLog10E), n, 0x1.344p-2f);
  });
}

template <class V>
TL_INLINE V log1p_f32(V x) {
  const V sum = 1 + x;
  const V lost = x - (sum - 1);
  return x == 0 ? x : log_plus(sum, lost / sum);
}

template <class V>
TL_INLINE V tanh_f32(V x) {
  const V a = target::smaller(broadcast<V>(10), magnitude(x));
  const V square = a * a;
  const V curve =
      polynomial(square, -0x1.555532p-2f, 0x1.1106f6p-3f, -0x1.b835a4p-5f, 0x1.51f8cep-6f, -0x1.750ce2p-8f);
  return with_sign_of(x, a < 0.625f ? target::fma(a * square, curve, a) : 1 - 2 / (exp_in_range(a + a) + 1));
}

// Coefficients from the constant term up, of a polynomial in a - i / 4 for each of 16 intervals i.
alignas(64) inline constexpr f32 kErfPieces[6][16] = {
    {0, 0x1.1af54ep-2f, 0x1.0a7ef6p-1f, 0x1.6c1c98p-1f, 0x1.af767ap-1f, 0x1.d8865ep-1f, 0x1.eea556p-1f,
     0x1.f92d08p-1f, 0x1.fd9ae2p-1f, 0x1.ff4048p-1f, 0x1.ffcaa8p-1f, 0x1.fff2dp-1f, 0x1.fffd1ap-1f,
     0x1.ffff7p-1f, 0x1.ffffe8p-1f, 0x1.fffffcp-1f},
    {0x1.20dd76p+0f, 0x1.0f5d18p+0f, 0x1.c1efccp-1f, 0x1.492e44p-1f, 0x1.a911fp-2f, 0x1.e4653p-3f,
     0x1.e72372p-4f, 0x1.b0553p-5f, 0x1.529bap-6f, 0x1.d4143cp-8f, 0x1.1d8316p-9f, 0x1.3360cep-11f,
     0x1.2408eap-13f, 0x1.e9b5eap-16f, 0x1.6a5972p-18f, 0x1.da2174p-21f},
    {-0x1.f402eap-17f, -0x1.0f5be6p-2f, -0x1.c1ef0ap-2f, -0x1.edc70ap-2f, -0x1.a9104ap-2f, -0x1.2ec176p-2f,
     -0x1.6d602ep-3f, -0x1.7a53a6p-4f, -0x1.52b35ap-5f, -0x1.0771b2p-6f, -0x1.63ea4p-8f, -0x1.a7d526p-10f,
     -0x1.a9bee4p-12f, -0x1.a5d14cp-14f, -0x1.159c9ep-15f, 0x1.d96212p-22f},
    {-0x1.808c9p-2f, -0x1.3c9e54p-2f, -0x1.2bfde6p-3f, 0x1.b6aa8ap-6f, 0x1.1b6246p-3f, 0x1.571c0ap-3f,
     0x1.1c2a1cp-3f, 0x1.71494cp-4f, 0x1.8b0ae6p-5f, 0x1.63ef4cp-6f, 0x1.119d74p-7f, 0x1.69cc4cp-9f,
     0x1.9db1p-11f, 0x1.9a9926p-13f, 0x1.62bd72p-15f, 0x1.6bd514p-16f},
    {-0x1.e8263cp-8f, 0x1.023cfep-3f, 0x1.74ff66p-3f, 0x1.3491aep-3f, 0x1.1a061ep-4f, -0x1.5a7534p-8f,
     -0x1.654bbcp-5f, -0x1.845abap-5f, -0x1.142f24p-5f, -0x1.2fd518p-6f, -0x1.3b2416p-7f, -0x1.8879eep-9f,
     -0x1.d98884p-10f, 0x1.36989cp-14f, 0x1.b7bcd6p-11f, -0x1.93432ep-13f},
    {0x1.2289dcp-3f, 0x1.4c55d2p-4f, 0x1.10f3f6p-7f, -0x1.aaa94ap-5f, -0x1.1add7ap-4f, -0x1.810cb8p-5f,
     -0x1.e9753p-7f, 0x1.aa21ep-8f, 0x1.ab0b98p-7f, 0x1.5ce71ap-7f, 0x1.918fbcp-8f, 0x1.6b426ap-9f,
     0x1.0cdcfep-10f, 0x1.4d40a8p-12f, 0x1.5e2fe8p-14f, -0x1.88e4eep-12f}};

template <class V>
TL_INLINE V erf_f32(V x) {
  // The last piece ends here, with a value of 1.
  const V a = target::smaller(broadcast<V>(0x1.effffep+1f), magnitude(x));
  const V piece = a + kRoundingShift / 4;
  const V r = a - (piece - kRoundingShift / 4);
  V sum = target::look_up(kErfPieces[5], piece);
  TL_UNROLL for (int power = 4; power >= 0; --power) {
    sum = target::horner_step(sum, r, target::look_up(kErfPieces[power], piece));
  }
  return with_sign_of(x, sum);
}

// a - n pi / 2, which cancels almost entirely near a multiple, for n below 2^20.
template <class V>
TL_INLINE V subtract_quarter_turns(V a, V n) {
  if constexpr (target::kHasFma) {
    return add_product(add_product(add_product(a, n, -0x1.921fb6p+0f), n, 0x1.777a5cp-25f), n,
                       0x1.ee59dap-50f);
  } else {
    using Wide = Raw<f64, width_of<V>>;
    const Wide turns = __builtin_convertvector(n, Wide);
    const Wide rest =
        __builtin_convertvector(a, Wide) - turns * 0x1.921fb544p+0 - turns * 0x1.0b4611a626331p-34;
    return __builtin_convertvector(rest, V);
  }
}

inline f64 scalar_exp(f64 x) { return __builtin_exp(x); }
inline f64 scalar_expm1(f64 x) { return __builtin_expm1(x); }
inline f64 scalar_log(f64 x) { return __builtin_log(x); }
inline f64 scalar_log1p(f64 x) { return __builtin_log1p(x); }
inline f64 scalar_tanh(f64 x) { return __builtin_tanh(x); }
inline f64 scalar_erf(f64 x) { return __builtin_erf(x); }
inline f64 scalar_sin(f64 x) { return __builtin_sin(x); }
inline f64 scalar_cos(f64 x) { return __builtin_cos(x); }
inline f64 scalar_exp2(f64 x) { return __builtin_exp2(x); }
inline f64 scalar_log2(f64 x) { return __builtin_log2(x); }
inline f64 scalar_log10(f64 x) { return __builtin_log10(x); }
inline f64 scalar_tan(f64 x) { return __builtin_tan(x); }
inline f64 scalar_arcsin(f64 x) { return __builtin_asin(x); }
inline f64 scalar_arccos(f64 x) { return __builtin_acos(x); }
inline f64 scalar_arctan(f64 x) { return __builtin_atan(x); }
inline f64 scalar_arctan2(f64 y, f64 x) { return __builtin_atan2(y, x); }

// The fits reach to 0.84 rather than pi / 4, because n may be off by one for a large argument.
template <bool Cosine, class V>
TL_INLINE V sine_f32(V x) {
  const V a = magnitude(x);
  const V shifted = add_product(broadcast<V>(kRoundingShift), a, 0x1.45f306p-1f);
  const V r = subtract_quarter_turns(a, shifted - kRoundingShift);
  const V square = r * r;
  const V sine =
      target::fma(r * square, polynomial(square, -0x1.55553ep-3f, 0x1.11046cp-7f, -0x1.985676p-13f), r);
  const V cosine = polynomial(square, 1.0f, -0.5f, 0x1.555544p-5f, -0x1.6c08b6p-10f, 0x1.98f9fep-16f);
  const auto quadrant = as<u32>(shifted) + u32{Cosine};
  V result = with_sign_of(as<f32>(quadrant << 30), (quadrant & 1) != 0 ? cosine : sine);
  if constexpr (!Cosine) result = with_sign_of(x, result);
  const auto huge = a > 0x1p19f;
  if (any(huge)) [[unlikely]] {
    result = huge ? each_lane<(Cosine ? scalar_cos : scalar_sin)>(x) : result;
  }
  return result;
}

// An odd number of quarter turns makes a tangent its negative reciprocal.
template <class V>
TL_INLINE V tan_f32(V x) {
  const V a = magnitude(x);
  const V shifted = add_product(broadcast<V>(kRoundingShift), a, 0x1.45f306p-1f);
  const V r = subtract_quarter_turns(a, shifted - kRoundingShift);
  const V square = r * r;
  const V curve = polynomial(square, 0x1.555578p-2f, 0x1.11077cp-3f, 0x1.bbe2bp-5f, 0x1.528e98p-6f,
                             0x1.953e7cp-7f, -0x1.ceb306p-10f, 0x1.5816c4p-8f);
  const V tangent = target::fma(r * square, curve, r);
  V result = with_sign_of(x, (as<u32>(shifted) & 1) != 0 ? -1 / tangent : tangent);
  const auto huge = a > 0x1p19f;
  if (any(huge)) [[unlikely]] {
    result = huge ? each_lane<scalar_tan>(x) : result;
  }
  return result;
}

// Turns * pi / 2 - angle.
template <int Turns, class V>
TL_INLINE V quarter_turns_minus(V angle) {
  return Turns * 0x1.921fb6p+0f - (angle + Turns * 0x1.777a5cp-25f);
}

// arcsin(a) for a from 0 to 1/2, and beyond that arccos(a) / 2, which is arcsin(sqrt((1 - a) / 2)).
template <class V>
TL_INLINE V small_arc(V a) {
  const V square = a > 0.5f ? 0.5f - 0.5f * a : a * a;
  const V sine = a > 0.5f ? target::sqrt(square) : a;
  const V curve =
      polynomial(square, 0x1.5555c8p-3f, 0x1.330204p-4f, 0x1.747bb8p-5f, 0x1.8c3e5p-6f, 0x1.595c6p-5f);
  return target::fma(sine * square, curve, sine);
}

template <class V>
TL_INLINE V arcsin_f32(V x) {
  const V a = magnitude(x);
  const V arc = small_arc(a);
  return with_sign_of(x, a > 0.5f ? quarter_turns_minus<1>(arc + arc) : arc);
}

template <class V>
TL_INLINE V arccos_f32(V x) {
  const V a = magnitude(x);
  const V arc = small_arc(a);
  const V far = x > 0 ? arc + arc : quarter_turns_minus<2>(arc + arc);
  return a > 0.5f ? far : quarter_turns_minus<1>(with_sign_of(x, arc));
}

// For a slope from 0 to 1.
template <class V>
TL_INLINE V angle_of_slope(V slope) {
  const V square = slope * slope;
  const V curve = polynomial(square, -0x1.5554dcp-2f, 0x1.9978eep-3f, -0x1.230ab2p-3f, 0x1.b4dffep-4f,
                             -0x1.355464p-4f, 0x1.61f8bcp-5f, -0x1.0c262ap-6f, 0x1.7ec704p-9f);
  return target::fma(slope * square, curve, slope);
}

template <class V>
TL_INLINE V arctan_f32(V x) {
  const V a = magnitude(x);
  const V angle = angle_of_slope(a > 1 ? 1 / a : a);
  return with_sign_of(x, a > 1 ? quarter_turns_minus<1>(angle) : angle);
}

template <class V>
TL_INLINE V arctan2_f32(V y, V x) {
  const V rise = magnitude(y);
  const V run = magnitude(x);
  const auto steep = rise > run;
  // The quotient of two zeros or two infinities is NaN, but they have an angle.
  const V tie = run == 0 ? run : broadcast<V>(1);
  const V angle = angle_of_slope(rise == run ? tie : (steep ? run : rise) / (steep ? rise : run));
  const V flat = as<i32>(x) < 0 ? quarter_turns_minus<2>(angle) : angle;
  return with_sign_of(y, steep ? quarter_turns_minus<1>(with_sign_of(x, angle)) : flat);
}

}  // namespace detail

#define TL_TRANSCENDENTAL(name, vectorised)                   \
  template <int N>                                            \
  TL_INLINE Vec<f32, N> name(Vec<f32, N> x) {                 \
    return {detail::vectorised};                              \
  }                                                           \
  template <int N>                                            \
  TL_INLINE Vec<f64, N> name(Vec<f64, N> x) {                 \
    return {detail::each_lane<detail::scalar_##name>(x.raw)}; \
  }

TL_TRANSCENDENTAL(exp, exp_f32(x.raw))
TL_TRANSCENDENTAL(expm1, expm1_f32(x.raw))
TL_TRANSCENDENTAL(log, log_plus(x.raw, decltype(x.raw){}))
TL_TRANSCENDENTAL(log1p, log1p_f32(x.raw))
TL_TRANSCENDENTAL(tanh, tanh_f32(x.raw))
TL_TRANSCENDENTAL(erf, erf_f32(x.raw))
TL_TRANSCENDENTAL(sin, sine_f32<false>(x.raw))
TL_TRANSCENDENTAL(cos, sine_f32<true>(x.raw))
TL_TRANSCENDENTAL(exp2, exp2_f32(x.raw))
TL_TRANSCENDENTAL(log2, log2_f32(x.raw))
TL_TRANSCENDENTAL(log10, log10_f32(x.raw))
TL_TRANSCENDENTAL(tan, tan_f32(x.raw))
TL_TRANSCENDENTAL(arcsin, arcsin_f32(x.raw))
TL_TRANSCENDENTAL(arccos, arccos_f32(x.raw))
TL_TRANSCENDENTAL(arctan, arctan_f32(x.raw))

#undef TL_TRANSCENDENTAL

template <int N>
TL_INLINE Vec<f32, N> arctan2(Vec<f32, N> y, Vec<f32, N> x) {
  return {detail::arctan2_f32(y.raw, x.raw)};
}
template <int N>
TL_INLINE Vec<f64, N> arctan2(Vec<f64, N> y, Vec<f64, N> x) {
  return {detail::each_lane<detail::scalar_arctan2>(y.raw, x.raw)};
}

}  // namespace tl
