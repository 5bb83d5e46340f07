// The error of each real function of tilewright/functions.def, against its meaning in float64.
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <numbers>

#include "support.h"

namespace tl::test {
namespace {

struct Function {
  const char* name;
  int arity;
  f64 bound;
  // A function of one operand ignores the second.
  f64 (*reference)(f64, f64);
  void (*single)(f32*, const f32*, const f32*);
  f64 (*twice)(f64, f64);
};

// In units of the last place. Zeros, infinities and NaNs must be exact.
f64 error_of(f32 actual, f64 expected) {
  if (std::isnan(expected)) return std::isnan(actual) ? 0 : INFINITY;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(expected)) return INFINITY;
  if (expected == 0 || std::isinf(f32(expected))) return actual == f32(expected) ? 0 : INFINITY;
  return std::ldexp(std::abs(actual - expected), 23 - std::max(std::ilogb(expected), -126));
}

void check_function(const Function& function) {
  f64 worst = 0;
  f32 worst_at = 0;
  f32 in[kWide];
  f32 second[kWide];
  f32 out[kWide];
  int filled = 0;
  const auto sample_pair = [&](f32 x, f32 y) {
    second[filled] = y;
    in[filled++] = x;
    if (filled < kWide) return;
    filled = 0;
    function.single(out, in, second);
    for (int i = 0; i < kWide; ++i) {
      const f64 error = error_of(out[i], function.reference(in[i], second[i]));
      if (error > worst) {
        worst = error;
        worst_at = in[i];
      }
    }
  };
  // The second operand is from 2^-16 to 2^16 times the first, of either sign.
  const auto sample = [&](f32 x) {
    sample_pair(x,
                function.arity == 1 ? 0 : x * std::ldexp(f32(draw(-(1 << 20), 1 << 20)), int(draw(-36, -4))));
  };
  for (const f64 x : special_values<f64>()) {
    for (const f64 y : function.arity == 1 ? std::vector{0.0} : special_values<f64>()) {
      sample_pair(f32(x), f32(y));
      check(function.twice(x, y), function.reference(x, y), function.name, x, y);
    }
  }
  // Argument reduction is hardest next to the multiples of pi / 2.
  for (int n = 1; n < 400000; ++n) sample(f32(n * std::numbers::pi / 2));
  const char* step = std::getenv("TILELIB_ULP_STEP");
  const u64 stride = step ? std::max(1UL, std::strtoul(step, nullptr, 10)) : 4099;
  for (u64 bits = 0; bits < u64{1} << 32; bits += stride) sample(std::bit_cast<f32>(u32(bits)));
  std::printf("%s: %.2f ULP at %a\n", function.name, worst, worst_at);
  EXPECT_LE(worst, function.bound) << "at " << worst_at;
}

#define APPLY_1(name, a, b) name(a)
#define APPLY_2(name, a, b) name(a, b)
#define TW_REAL(id, name, arity, cost, floats, ulps, ...)                                                  \
  TEST(Transcendental, id) {                                                                               \
    check_function(                                                                                        \
        {#name, arity, ulps, [](f64 a, [[maybe_unused]] f64 b) { return floats; },                         \
         [](f32* out, const f32* a, [[maybe_unused]] const f32* b) {                                       \
           store(out, APPLY_##arity(name, load(a, Full<kWide>{}), load(b, Full<kWide>{})), Full<kWide>{}); \
         },                                                                                                \
         [](f64 a, [[maybe_unused]] f64 b) {                                                               \
           return APPLY_##arity(name, splat(a, Full<kNarrow>{}), splat(b, Full<kNarrow>{})).raw[1];        \
         }});                                                                                              \
  }
#include "tilewright/functions.def"

// Softmax and masks rely on these.
TEST(Transcendental, LandmarksAreExact) {
  const auto of = [](f32 x) { return splat(x, Full<kNarrow>{}); };
  check(exp(of(0)).raw[0], 1, "exp", 0);
  check(cos(of(0)).raw[0], 1, "cos", 0);
  check(tanh(of(INFINITY)).raw[0], 1, "tanh", INFINITY);
  check(erf(of(-INFINITY)).raw[0], -1, "erf", -INFINITY);
}

// So the floor of a logarithm counts digits.
TEST(Transcendental, WholePowersAreExact) {
  const auto of = [](f64 x) { return splat(f32(x), Full<kNarrow>{}); };
  for (int n = -149; n < 128; ++n) {
    check(exp2(of(n)).raw[0], std::ldexp(1.0F, n), "exp2", n);
    check(log2(of(std::ldexp(1.0, n))).raw[0], f32(n), "log2", n);
  }
  for (int n = 0; n <= 10; ++n) check(log10(of(std::pow(10.0, n))).raw[0], f32(n), "log10", n);
}

}  // namespace
}  // namespace tl::test
