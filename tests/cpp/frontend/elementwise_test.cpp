#include "frontend/harness.h"

namespace tilewright::test {
namespace {

using enum DType;

TEST(Promotion, FollowsTheLanguage) {
  Builder b;
  const auto of = [&](DType dtype) { return b.zeros({2}, dtype); };
  const std::vector<std::array<DType, 3>> sums = {{Int8, UInt8, Int16},        {Bool, Int8, Int8},
                                                  {Bool, Bool, Bool},          {Int64, Float32, Float32},
                                                  {Int8, BFloat16, Float32},   {BFloat16, BFloat16, Float32},
                                                  {Float16, Float64, Float64}, {UInt8, Int32, Int32}};
  for (const auto& [x, y, result] : sums) EXPECT_EQ((of(x) + of(y)).dtype(), result);
  EXPECT_EQ((of(Int8) + 1).dtype(), Int8);
  EXPECT_EQ((of(Bool) + 1).dtype(), Int64);
  EXPECT_EQ((of(Int64) * 0.5).dtype(), Float32);
  EXPECT_EQ((of(Int64) / of(Int64)).dtype(), Float32);
  EXPECT_EQ(where(of(Bool), of(BFloat16), 0.0).dtype(), BFloat16);
  EXPECT_EQ(where(of(Bool), 1.0, 0).dtype(), Float32);
  EXPECT_EQ(floor(of(Int16)).dtype(), Int16);
}

TEST(WeakScalars, KeepTheirPrecisionUntilTheyMeetATensor) {
  Sketch b;
  const Tensor x = b.input({"n"}, {4}, {1, 2, 3, 4}, BFloat16);
  const Tensor tiny = b.real(1e-60);
  const Tensor scaled = x * (tiny * 1e60) * power(b.scalar(x.shape()[0]), -0.5);
  EXPECT_EQ(scaled.dtype(), Float32);
  EXPECT_THAT(b.run({scaled, sqrt(b.scalar(16))}), Are({{0.5, 1, 1.5, 2}, {4}}));
}

TEST(WeakScalars, ThatDoNotFitCompareExactlyButDoNotAdd) {
  Sketch b;
  const Tensor x = b.input({2}, {44, -128}, Int8);
  const Index n = b.integer(300);
  EXPECT_REFUSED(CompileError, x + 300, "add: the integer 300 does not fit in int8");
  EXPECT_THAT(b.run({x == 300, x < n, clip(x, -1, 300), x / 1000}),
              Are({{0, 0}, {1, 1}, {44, -1}, {0.044, -0.128}}));

  Sketch late;
  const Tensor y = late.input({1}, {1}, Int8);
  EXPECT_REFUSED(ValueError, late.run({y + late.integer(-129)}), "the integer -129 does not fit in int8");
}

TEST(Arithmetic, HasPythonsMeaning) {
  Sketch b;
  const Tensor x = b.input({4}, {-9, 9, -9, -8}, Int32);
  const Tensor y = b.input({4}, {4, -4, -4, 4}, Int32);
  EXPECT_REFUSED(CompileError, power(x, -1), "negative integer power");
  EXPECT_REFUSED(CompileError, (x > 0) - (y > 0), "subtract: it is not defined for bool");
  EXPECT_REFUSED(CompileError, x & 1.0, "bitwise_and: it takes integers or bool, not float32");
  EXPECT_REFUSED(CompileError, bitcast(x, Int8), "int32 has 32 bits but int8 has 8");
  EXPECT_THAT(
      b.run({floor_divide(x, y), x % y, power(y, 3), power(y, -2.0), (x > 0) + (y > 0), logical_not(x + 9)}),
      Are({{-3, -3, 2, -2},
           {3, -3, -1, 0},
           {64, -64, -64, 64},
           Numbers(4, 0.0625),
           {1, 1, 0, 1},
           {1, 0, 1, 0}}));
}

TEST(Activations, AreRightAtTheExtremes) {
  Sketch b;
  const Tensor x = b.input({6}, {-kInf, -1e30, 1, 1e30, kInf, kNaN});
  const double s = 1 / (1 + std::exp(-1.0));
  const auto ramp = [](double at_one) { return Numbers{0, 0, at_one, 1e30, kInf, kNaN}; };
  EXPECT_THAT(b.run({sigmoid(x), silu(x), softplus(x), gelu(x), gelu(x, "tanh"), relu(x), isnan(x)}),
              Are({{0, 0, s, 1, 1, kNaN},
                   ramp(s),
                   ramp(std::log1p(std::exp(1.0))),
                   ramp(0.5 * std::erfc(-std::sqrt(0.5))),
                   ramp(0.5 + 0.5 * std::tanh(0.7978845608 * 1.044715)),
                   ramp(1),
                   {0, 0, 0, 0, 0, 1}}));
}

TEST(Broadcasting, NamesBothShapes) {
  Sketch b;
  b.set_locator([] { return SourceLocation{"model.py", 12}; });
  const Tensor x = b.input({"t", 3}, {2, 3}, counting(6));
  const Tensor y = b.input({"s", 1}, {1, 1}, {1});
  EXPECT_EQ(refusal([&] { x + b.zeros({4}); }),
            "add: cannot broadcast a of shape (t, 3) with a tensor of shape (4,) (model.py:12)");
  EXPECT_EQ(
      refusal<ValueError>([&] { b.run({x * y}); }),
      "multiply: cannot broadcast a of shape (2, 3) with b of shape (1, 1); dynamic sizes must match, as "
      "only a static 1 broadcasts (model.py:12)");
}

}  // namespace
}  // namespace tilewright::test
