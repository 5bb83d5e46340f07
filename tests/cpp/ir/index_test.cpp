#include "ir/index.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace tilewright::ir {
namespace {

// An Index, and the plain arithmetic that it must agree with.
struct Pair {
  Index index;
  std::function<int64_t(std::span<const int64_t>)> value;
};

int64_t floor_quotient(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

class RandomIndices {
 public:
  explicit RandomIndices(unsigned seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  std::vector<int64_t> values() {
    const int64_t n = between(1, 40);
    return {n, between(0, n - 1), between(0, 15), between(-30, 30)};
  }

  Pair expression(int depth) {
    if (depth == 0) {
      const int64_t pick = between(0, 5);
      if (pick < 4) return {symbols_[pick], [pick](auto v) { return v[pick]; }};
      const int64_t c = between(-20, 20);
      return {c, [c](auto) { return c; }};
    }
    const Pair a = expression(depth - 1);
    const Pair b = expression(static_cast<int>(between(0, depth - 1)));
    const int64_t c = std::array<int64_t, 8>{2, 3, 4, 8, 16, 32, -4, 1}[between(0, 7)];
    const Pair d = between(0, 3) == 0 ? Pair{symbols_[0], [](auto v) { return v[0]; }}
                                      : Pair{c, [c](auto) { return c; }};
    const auto quotient = [=](auto v) { return floor_quotient(a.value(v), d.value(v)); };
    switch (between(0, 7)) {
      case 0: return {a.index + b.index, [=](auto v) { return a.value(v) + b.value(v); }};
      case 1: return {a.index - b.index, [=](auto v) { return a.value(v) - b.value(v); }};
      case 2: return {a.index * d.index, [=](auto v) { return a.value(v) * d.value(v); }};
      case 3:
        return {a.index * d.index + b.index, [=](auto v) { return a.value(v) * d.value(v) + b.value(v); }};
      case 4: return {floor_div(a.index, d.index), quotient};
      case 5:
        return {floor_mod(a.index, d.index), [=](auto v) { return a.value(v) - quotient(v) * d.value(v); }};
      case 6: return {min(a.index, b.index), [=](auto v) { return std::min(a.value(v), b.value(v)); }};
      default: return {max(a.index, b.index), [=](auto v) { return std::max(a.value(v), b.value(v)); }};
    }
  }

 private:
  std::mt19937 random_;
  Index n_ = make_symbol(0, "n", {.low = 1});
  std::array<Index, 4> symbols_{n_, make_symbol(1, "i", kNonNegative, n_), make_symbol(2, "lane", {0, 15}),
                                make_symbol(3, "x", {})};
};

TEST(Index, SimplifyingKeepsValuesAndBoundsAndProofsHold) {
  RandomIndices random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const Pair a = random.expression(4);
    const Pair b = random.expression(2);
    const Interval range = bounds(a.index);
    const bool at_most = provably_at_most(a.index, b.index);
    for (int point = 0; point < 8; ++point) {
      const std::vector<int64_t> values = random.values();
      const int64_t expected = a.value(values);
      ASSERT_EQ(evaluate(a.index, values), expected) << a.index;
      ASSERT_TRUE(range.low <= expected && expected <= range.high) << a.index;
      ASSERT_TRUE(!at_most || expected <= b.value(values)) << a.index << " <= " << b.index;
    }
  }
}

TEST(Index, AReshapeAndItsInverseCancel) {
  const Index n = make_symbol(0, "n", kNonNegative);
  const Index i = make_symbol(1, "i", kNonNegative);
  const Index j = make_symbol(2, "j", kNonNegative, n);
  EXPECT_EQ(floor_div(i * n + j, n), i);
  EXPECT_EQ(floor_mod(i * n + j, n), j);
  EXPECT_EQ(floor_div(i, 24) * 24 + floor_mod(floor_div(i, 4), 6) * 4 + floor_mod(i, 4), i);
}

TEST(Index, AnAlignedVectorDoesNotCrossARow) {
  const Index vector = make_symbol(0, "v", kNonNegative);
  const Index lane = make_symbol(1, "lane", {0, 15});
  EXPECT_EQ(slope(floor_div(vector * 16 + lane, 64), lane), Index(0));
  EXPECT_EQ(slope(floor_mod(vector * 16 + lane, 64), lane), Index(1));
  EXPECT_EQ(slope(floor_mod(vector * 16 + lane, 24), lane), std::nullopt);
}

TEST(Index, CppDividesLikePythonWhereTheSignIsUnknown) {
  const auto cpp = [](const Index& x) {
    return format(x, Syntax::Cpp, [](const Atom& a) { return a.name; });
  };
  EXPECT_EQ(cpp(floor_div(make_symbol(0, "n", kNonNegative) + 3, 4) * 2), "2 * ((n + 3) / 4)");
  EXPECT_EQ(cpp(floor_div(make_symbol(1, "x", {}), 4)), "tl::floor_div(x, 4)");
}

}  // namespace
}  // namespace tilewright::ir
