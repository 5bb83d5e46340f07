// The error of each function against the C library's in float64. The bounds are those of docs/tilelib.md.
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <numbers>

#include "support.h"

namespace tl::test {
namespace {

struct Function {
  const char* name;
  f64 bound;
  f64 (*reference)(f64);
  void (*single)(f32*, const f32*);
  f64 (*twice)(f64);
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
  f32 out[kWide];
  int filled = 0;
  const auto sample = [&](f32 x) {
    in[filled++] = x;
    if (filled < kWide) return;
    filled = 0;
    function.single(out, in);
    for (int i = 0; i < kWide; ++i) {
      const f64 error = error_of(out[i], function.reference(in[i]));
      if (error > worst) {
        worst = error;
        worst_at = in[i];
      }
    }
  };
  for (const f64 x : special_values<f64>()) {
    sample(f32(x));
    check(function.twice(x), function.reference(x), function.name, x);
  }
  // Argument reduction is hardest next to the multiples of pi / 2.
  for (int n = 1; n < 400000; ++n) sample(f32(n * std::numbers::pi / 2));
  const char* step = std::getenv("TILELIB_ULP_STEP");
  const u64 stride = step ? std::max(1UL, std::strtoul(step, nullptr, 10)) : 4099;
  for (u64 bits = 0; bits < u64{1} << 32; bits += stride) sample(std::bit_cast<f32>(u32(bits)));
  std::printf("%s: %.2f ULP at %a\n", function.name, worst, worst_at);
  EXPECT_LE(worst, function.bound) << "at " << worst_at;
}

#define TEST_FUNCTION(test, name, bound, reference)                                                 \
  TEST(Transcendental, test) {                                                                      \
    check_function(                                                                                 \
        {#name, bound, [](f64 x) { return reference; },                                             \
         [](f32* out, const f32* in) { store(out, name(load(in, Full<kWide>{})), Full<kWide>{}); }, \
         [](f64 x) { return name(splat(x, Full<kNarrow>{})).raw[1]; }});                            \
  }

TEST_FUNCTION(Exp, exp, 3, std::exp(x))
TEST_FUNCTION(Log, log, 2, std::log(x))
TEST_FUNCTION(Log1p, log1p, 2, std::log1p(x))
TEST_FUNCTION(Rsqrt, rsqrt, 1.5, 1 / std::sqrt(x))
TEST_FUNCTION(Tanh, tanh, 2.5, std::tanh(x))
TEST_FUNCTION(Erf, erf, 2.5, std::erf(x))
TEST_FUNCTION(Sin, sin, 2, std::sin(x))
TEST_FUNCTION(Cos, cos, 2, std::cos(x))

// Softmax and masks rely on these.
TEST(Transcendental, LandmarksAreExact) {
  const auto of = [](f32 x) { return splat(x, Full<kNarrow>{}); };
  check(exp(of(0)).raw[0], 1, "exp", 0);
  check(cos(of(0)).raw[0], 1, "cos", 0);
  check(tanh(of(INFINITY)).raw[0], 1, "tanh", INFINITY);
  check(erf(of(-INFINITY)).raw[0], -1, "erf", -INFINITY);
}

}  // namespace
}  // namespace tl::test
