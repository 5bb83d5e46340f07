#include "frontend/harness.h"

namespace tilewright::test {
namespace {

TEST(Gather, PlacesTheIndexAxesAsNumPyDoes) {
  Sketch b;
  const Tensor x = b.input({2, 3, 2}, counting(12));
  const Tensor i = b.input({2}, {1, 0}, kInt);
  EXPECT_THAT(b.run({x[{Slice{}, i, i}], x[{i, Slice{1}, i}], x[{0, Slice{}, i}], x[{Ellipsis{}, 2, i}],
                     x[{i[{Slice{}, NewAxis{}}], i, 1}], x[{i[{0}], 0}]}),
              Are({{3, 0, 9, 6}, {9, 11, 2, 4}, {1, 3, 5, 0, 2, 4}, {5, 4, 11, 10}, {9, 7, 3, 1}, {6, 7}}));
}

TEST(Gather, FillsAndSkipsMinusOne) {
  Sketch b;
  const Tensor x = b.input({3}, {kNaN, 4, 8});
  const Tensor i = b.input({3}, {1, -1, 2}, DType::Int64);
  const Tensor padding = b.full({2}, -1, kInt);
  const Tensor out = b.zeros({3});
  put(out, i, b.arange(5, 8));
  const Tensor single = b.zeros({1});
  put(single, padding, 9);
  EXPECT_THAT(b.run({take(x, i, 0, -2), take(x[{Slice{0, 0}}], padding, 0, 3), out, single}),
              Are({{4, -2, 8}, {3, 3}, {0, 5, 7}, {0}}));
}

TEST(Gather, IsACopyAndTakesAlongAnAxis) {
  Sketch b;
  const Tensor x = b.input({2, 3}, counting(6));
  const Tensor picked = take_along_axis(x, b.input({2, 2}, {2, 0, 1, 1}, kInt));
  assign(x, {}, 0);
  EXPECT_THAT(b.run({picked}), Are({{2, 0, 4, 4}}));
}

TEST(Scatter, TakesDuplicatesInOrder) {
  Sketch b;
  const Tensor i = b.input({3}, {2, 0, 2}, kInt);
  const Tensor values = b.input({3}, {5, 6, 7});
  const Tensor last = b.zeros({4});
  assign(last, {i}, values);
  const Tensor sums = b.ones({3});
  add_at(sums, {i}, values);
  const Tensor single = b.zeros({1});
  add_at(single, {i * 0}, values);
  EXPECT_THAT(b.run({last, sums, single, bincount(i, 4), bincount(i, 3, values)}),
              Are({{6, 0, 7, 0}, {7, 1, 13}, {18}, {1, 0, 2, 0}, {6, 0, 12}}));
}

TEST(Gather, NamesABadIndex) {
  const auto run = [](double index, const std::function<Tensor(const Tensor&, const Tensor&)>& use) {
    Sketch b;
    const Tensor x = b.input({"n"}, {3}, counting(3));
    b.run({use(x, b.input({2}, {0, index}, kInt))});
  };
  const auto gather = [](const Tensor& x, const Tensor& i) { return x[{i}]; };
  EXPECT_REFUSED(IndexError, run(-1, gather),
                 "index -1 in b is out of range for axis 0 of a, which has size 3");
  EXPECT_REFUSED(IndexError, run(2147483647, gather), "index 2147483647 in b");
  EXPECT_REFUSED(IndexError, run(-2, [](const auto& x, const auto& i) { return take(x, i, 0, 0); }),
                 "take: index -2");
  EXPECT_REFUSED(CompileError, run(0, [](const auto& x, const auto&) { return x[{x > 0}]; }),
                 "a bool cannot index");
  EXPECT_REFUSED(CompileError, run(0, [](const auto& x, const auto&) { return x[{x}]; }),
                 "must be integers, not float32");
}

TEST(SearchSorted, AgreesWithCountingAtEverySize) {
  const Numbers sorted = {1, 2, 2, 2, 5, 7, kNaN};
  const Numbers sought = {0, 1, 2, 3, 7, 8, kNaN};
  const auto before = [](double a, double b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  for (int64_t size = 0; size <= 7; ++size) {
    Numbers left;
    Numbers right;
    for (const double v : sought) {
      left.push_back(
          std::count_if(sorted.begin(), sorted.begin() + size, [&](double a) { return before(a, v); }));
      right.push_back(
          std::count_if(sorted.begin(), sorted.begin() + size, [&](double a) { return !before(v, a); }));
    }
    Sketch b;
    const Tensor a = b.input({"n"}, {size}, sorted);
    const Tensor v = b.input({7}, sought);
    EXPECT_THAT(b.run({searchsorted(a, v), searchsorted(a, v, "right"), searchsorted(a, 2)}),
                Are({left, right, {left[2]}}));
  }
}

}  // namespace
}  // namespace tilewright::test
