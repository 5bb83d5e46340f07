#include "frontend/harness.h"

namespace tilewright::test {
namespace {

using enum DType;

TEST(Reductions, TakeAxesAndKeepdims) {
  Sketch b;
  const Tensor x = b.input({2, 2, 3}, counting(12), Int8);
  EXPECT_EQ(sum(x, {.axis = {0, -1}, .keepdims = true}).shape(), (Shape{1, 2, 1}));
  EXPECT_EQ(sum(x).dtype(), Int64);
  EXPECT_EQ(max(x).dtype(), Int8);
  EXPECT_EQ(mean(x).dtype(), Float32);
  EXPECT_REFUSED(CompileError, sum(x, {.axis = 3}), "sum: axis 3 is out of range for rank 3");
  EXPECT_THAT(
      b.run({sum(x, {.axis = {0, -1}}), mean(x), min(x, {.axis = 1}), cumsum(x[{1}], 0), max(x > 10)}),
      Are({{24, 42}, {5.5}, {0, 1, 2, 6, 7, 8}, {6, 7, 8, 15, 17, 19}, {1}}));
}

TEST(Reductions, IgnoreWhatIsExcluded) {
  Sketch b;
  const Tensor x = b.input({2, 3}, {1, kNaN, 3, kInf, kNaN, 0});
  const ReduceOptions rows{.axis = 1, .where = b.input({2, 3}, {1, 0, 1, 0, 0, 0}, Bool)};
  const double low = 1 / (1 + std::exp(2.0));
  EXPECT_THAT(b.run({sum(x, rows), mean(x, rows), max(x, rows), min(x.astype(Int8), rows), argmax(x, rows),
                     logsumexp(x, rows), softmax(x, 1, rows.where)}),
              Are({{4, 0},
                   {2, kNaN},
                   {3, -kInf},
                   {1, 127},
                   {2, -1},
                   {3 - std::log(1 - low), -kInf},
                   {low, 0, 1 - low, 0, 0, 0}}));
}

TEST(Reductions, IncludeVariancesProductsAndRunningExtremes) {
  Sketch b;
  const Tensor x = b.input({4}, {2, 1, 5, 4});
  EXPECT_THAT(b.run({variance(x), standard_deviation(x, {}, 1.5), prod(x), cumprod(x), cummax(x), cummin(x)}),
              Are({{2.5}, {2}, {40}, {2, 2, 10, 40}, {2, 2, 5, 5}, {2, 1, 1, 1}}));
}

TEST(Reductions, OfNothingHaveNoMaximum) {
  Sketch b;
  const Tensor x = b.input({"t"}, {0}, {});
  EXPECT_REFUSED(CompileError, argmin(b.zeros({0})), "is empty");
  EXPECT_REFUSED(ValueError, b.run({max(x)}), "max: axis 0 of a of shape (0,) is empty");

  Sketch fine;
  const Tensor y = fine.input({"t"}, {0}, {});
  EXPECT_THAT(fine.run({sum(y), softmax(y), logsumexp(y)}), Are({{0}, {}, {-kInf}}));
}

TEST(Softmax, HandlesInfiniteRows) {
  Sketch b;
  const Tensor x = b.input({3, 2}, {-kInf, -kInf, 1000, 1000, kInf, 0});
  EXPECT_THAT(b.run({softmax(x[{Slice{0, 2}}]), logsumexp(x, {.axis = 1})}),
              Are({{0, 0, 0.5, 0.5}, {-kInf, 1000 + std::log(2.0), kInf}}));
}

TEST(Argmax, PicksTheFirstAndPrefersNaN) {
  Sketch b;
  const Tensor x = b.input({3, 3}, {-0.0, 0.0, -0.0, 1, -kNaN, kNaN, -2, -1, -3});
  const Tensor n = b.input({3}, {-2147483648.0, 5, -2147483648.0}, Int32);
  EXPECT_THAT(b.run({argmax(x, {.axis = 1}), argmin(x, {.axis = 1}), argmax(x), argmin(n),
                     argmax(n, {.where = n < 0})}),
              Are({{0, 1, 1}, {0, 1, 2}, {4}, {0}, {0}}));
}

TEST(TopK, OrdersAndPads) {
  Sketch b;
  const Tensor x = b.input({5}, {1, kNaN, 3, 1, -kInf}, BFloat16);
  const Tensor n = b.input({3}, {-128, 7, 9}, Int8);
  const TopKResult all = topk(x, 6);
  const TopKResult masked = topk(n, 3, {.where = n < 9});
  EXPECT_EQ(all.values.dtype(), BFloat16);
  EXPECT_REFUSED(CompileError, topk(x, -1), "k must be from 0");
  EXPECT_THAT(b.run({all.values, all.indices, topk(x, 2, {.sorted = false}).indices, masked.values,
                     masked.indices, topk(x, 0).indices, sort(x), argsort(x)}),
              Are({{3, 1, 1, -kInf, kNaN, -kInf},
                   {2, 0, 3, 4, 1, -1},
                   {0, 2},
                   {7, -128, -128},
                   {1, 0, -1},
                   {},
                   {-kInf, 1, 1, 3, kNaN},
                   {4, 0, 3, 2, 1}}));
}

}  // namespace
}  // namespace tilewright::test
