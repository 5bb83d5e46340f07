#include "frontend/harness.h"

namespace tilewright::test {
namespace {

constexpr std::nullopt_t kNone = std::nullopt;

// range(size)[start:stop:step], as Python defines it.
Numbers python_slice(int64_t size, int64_t start, int64_t stop, int64_t step) {
  const auto adjust = [&](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + size : bound, step < 0 ? -1 : 0,
                               step < 0 ? size - 1 : size);
  };
  Numbers items;
  for (int64_t i = adjust(start); step > 0 ? i < adjust(stop) : i > adjust(stop); i += step)
    items.push_back(i);
  return items;
}

TEST(Slices, ClampAndWrapWhetherConstantOrNot) {
  const std::array<int64_t, 9> bounds = {INT64_MIN, -6, -5, -1, 0, 2, 5, 6, INT64_MAX};
  for (const int64_t size : {0, 1, 5}) {
    for (const int64_t start : bounds) {
      for (const int64_t stop : bounds) {
        Sketch b;
        const Tensor fixed = b.input({size}, counting(size));
        const Tensor dynamic = b.input({"s"}, {size}, counting(size));
        const Slice late = {b.integer(start), b.integer(stop)};
        std::vector<Tensor> results;
        std::vector<Numbers> expected;
        for (const int64_t step : {1, 2, -1, -3}) {
          results.push_back(fixed[{Slice{start, stop, step}}]);
          results.push_back(dynamic[{Slice{start, stop, step}}]);
          results.push_back(dynamic[{Slice{late.start, late.stop, step}}]);
          expected.insert(expected.end(), 3, python_slice(size, start, stop, step));
        }
        ASSERT_EQ(b.run(results), expected) << size << " items, " << start << ":" << stop;
      }
    }
  }
}

TEST(Indexing, TakesNumbersNewAxesAndAnEllipsis) {
  Sketch b;
  const Tensor x = b.input({"t", 3, 2}, {2, 3, 2}, counting(12));
  EXPECT_EQ((x[{NewAxis{}, Ellipsis{}, 0, NewAxis{}}].shape()), (Shape{1, x.shape()[0], 3, 1}));
  EXPECT_REFUSED(CompileError, (x[{0, 3}]), "index 3 is out of range for axis 1 of a of shape (t, 3, 2)");
  EXPECT_REFUSED(CompileError, (x[{0, 0, 0, 0}]), "4 indices are too many");
  EXPECT_THAT(b.run({x[{-1, Ellipsis{}, 1}], x[{1, 2, 0}], x.T()[{0, Slice{kNone, kNone, -2}}],
                     split(x, 2)[1][{0, 0}]}),
              Are({{7, 9, 11}, {10}, {4, 10, 0, 6}, {6, 7}}));

  Sketch late;
  EXPECT_REFUSED(ValueError, late.run({late.input({"t"}, {2}, {0, 0})[{-3}]}),
                 "index -3 is out of range for axis 0 of a of shape (2,)");
}

TEST(Reshape, KeepsRowMajorOrder) {
  Sketch b;
  const Tensor x = b.input({"t", 6}, {2, 6}, counting(12));
  const Index t = x.shape()[0];
  EXPECT_EQ(reshape(x, {t, -1, 2}).shape(), (Shape{t, 3, 2}));
  EXPECT_EQ(reshape(reshape(x, {-1}), {t, -1}).shape(), x.shape());
  EXPECT_REFUSED(CompileError, reshape(b.zeros({2, 3}), {4, -1}),
                 "cannot reshape a tensor of shape (2, 3) to shape (4, -1)");
  EXPECT_THAT(b.run({reshape(x, {1, 4, -1, 1}), reshape(x.T(), {3, 4})}),
              Are({counting(12), {0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11}}));
}

TEST(Reshape, ALongChainOfShufflesStaysSmall) {
  Sketch b;
  Tensor x = b.input({35}, counting(35));
  Numbers expected = counting(35);
  for (int round = 0; round < 60; ++round) {
    x = reshape(reshape(x, {5, 7}).T(), {-1});
    const Numbers before = expected;
    for (int i = 0; i < 35; ++i) expected[i] = before[i % 5 * 7 + i / 5];
  }
  EXPECT_THAT(b.run({x}), Are({expected}));
}

TEST(Assembly, JoinsAndRepeats) {
  Sketch b;
  const Tensor x = b.input({"t", 2}, {2, 2}, counting(4), DType::BFloat16);
  const Tensor joined = concatenate({x, x[{Slice{0, 0}}], x[{Slice{1}}]});
  EXPECT_EQ(joined.dtype(), DType::BFloat16);
  EXPECT_REFUSED(CompileError, stack({x, x[{0}]}), "differ in rank");
  EXPECT_THAT(b.run({joined, stack({x, -x}, -1), repeat(x, b.integer(2), 0), stack({x[{1, 1}], 7}),
                     b.arange(5, 0, -2), b.arange(0, 1, 0.4)}),
              Are({{0, 1, 2, 3, 2, 3},
                   {0, 0, 1, -1, 2, -2, 3, -3},
                   {0, 1, 0, 1, 2, 3, 2, 3},
                   {3, 7},
                   {5, 3, 1},
                   {0, 0.4, 0.8}}));
}

TEST(Assignment, ReadsBeforeItWrites) {
  Sketch b;
  const Tensor x = b.input({5}, counting(5));
  const Tensor square = b.input({2, 2}, counting(4));
  const Tensor before = x + 0;
  const Tensor last = x[{4}];
  assign(x, {Slice{1}}, x[{Slice{kNone, -1}}]);
  assign(square, {}, square.T());
  EXPECT_THAT(b.run({before, last, x}), Are({counting(5), {4}, {0, 0, 1, 2, 3}}));
  EXPECT_EQ(b.contents(0), (Numbers{0, 0, 1, 2, 3}));
  EXPECT_EQ(b.contents(1), (Numbers{0, 2, 1, 3}));
}

TEST(Assignment, IsSeenThroughEveryViewOfALocal) {
  Sketch b;
  const Tensor y = b.zeros({2, 3}, DType::Int8);
  const Tensor flat = reshape(y, {-1});
  Tensor columns = y.T();
  columns += b.arange(2);
  Tensor column = y[{Slice{}, 1}];
  column += 5;
  assign(y, {Slice{}, 1}, column);
  assign(y, {0, 0}, 2.9);
  EXPECT_REFUSED(CompileError, column /= 2, "the result is float32 but");
  EXPECT_REFUSED(CompileError, assign(flat, {0}, 1), "read-only view");
  const Numbers rows = {2, 5, 0, 1, 6, 1};
  EXPECT_THAT(b.run({columns, y, y, flat}), Are({{2, 1, 5, 6, 0, 1}, rows, rows, rows}));
}

TEST(Assignment, NeverChangesAScalar) {
  Sketch b;
  const Tensor total = sum(b.ones({3}));
  Tensor more = total;
  more += 1;
  assign(total[{NewAxis{}}], {0}, 9);
  EXPECT_THAT(b.run({total, more}), Are({{3}, {4}}));
}

}  // namespace
}  // namespace tilewright::test
