#include <cstdlib>

#include "frontend/harness.h"

namespace tilewright::test {
namespace {

TEST(Control, CarriesValuesThroughABranch) {
  const auto fibonacci = [](int64_t count) {
    Sketch b;
    const Index n = b.integer(count);
    Variables v = {{"a", 0}, {"b", 1}};
    for (Loop loop(b, {.stop = n}); loop.trace(v);) {
      for (Branch branch(b, b.scalar(loop.index()) != 2); branch.trace(v);) {
        if (branch.holds()) v = {{"a", v.at("b")}, {"b", v.at("a") + v.at("b")}};
      }
    }
    return b.run({v.at("a"), v.at("b")});
  };
  EXPECT_THAT(fibonacci(6), Are({{5}, {8}}));
  EXPECT_THAT(fibonacci(0), Are({{0}, {1}}));
}

TEST(Control, SwapsTensorsAndLeavesTheirSourcesAlone) {
  Sketch b;
  const Tensor x = b.input({2}, {1, 2});
  Variables v = {{"p", x}, {"q", x * 10}};
  for (Loop loop(b, {.start = b.integer(5), .stop = 0, .step = -2}); loop.trace(v);) {
    v = {{"p", v.at("q")[{Slice{.step = -1}}]}, {"q", v.at("p") + loop.index()}};
  }
  EXPECT_THAT(b.run({v.at("p"), v.at("q"), x}), Are({{13, 23}, {8, 7}, {1, 2}}));
}

TEST(Control, ANumberTakesTheTypeThatTheBodyGivesIt) {
  Sketch b;
  const Tensor x = b.input({3}, {0.5, 1, 2}, DType::Float64);
  Variables v = {{"total", 0}};
  for (Loop loop(b, {.stop = 3}); loop.trace(v);) v.at("total") += x[{loop.index()}];
  EXPECT_EQ(v.at("total").dtype(), DType::Float64);
  EXPECT_THAT(b.run({v.at("total")}), Are({{3.5}}));
}

TEST(Control, AnIterationSeesWhatEarlierIterationsWroteInPlace) {
  Sketch b;
  const Tensor x = b.input({2}, {1, 2});
  Tensor local = x + 0;
  const Tensor before = local * 1;
  Tensor total = b.zeros({2});
  Variables v = {{"x", x}};
  for (Loop loop(b, {.stop = 3}); loop.trace(v);) {
    total += local;
    local *= 2;
    v.at("x") += 1;
  }
  EXPECT_THAT(b.run({total, local, before}), Are({{7, 14}, {8, 16}, {1, 2}}));
  EXPECT_EQ(b.contents(0), (Numbers{4, 5}));
}

TEST(Control, BreaksWithTheValuesOfThatMoment) {
  Sketch b;
  const Tensor x = b.input({5}, {3, 1, -4, 1, -5});
  Variables v = {{"i", 0}, {"sum", 0.0}};
  for (Loop loop(b); loop.trace(v);) {
    loop.leave_if(v.at("i") >= 5, v);
    const Tensor item = x[{v.at("i")}];
    v.at("sum") += item;
    for (Branch branch(b, item < 0); branch.trace(v);) {
      if (branch.holds()) loop.leave_if(true, v);
    }
    v.at("i") += 1;
  }
  EXPECT_THAT(b.run({v.at("i"), v.at("sum")}), Are({{2}, {0}}));
}

TEST(Control, SlicesRaggedRowsAndWrapsNegativeBounds) {
  Sketch b;
  const Tensor x = b.input({"t"}, {6}, counting(6));
  const Tensor cuts = b.input({5}, {0, 2, 2, -1, 99}, kInt);
  const Tensor out = b.empty({4});
  Variables none;
  for (Loop loop(b, {.stop = 4, .parallel = true}); loop.trace(none);) {
    const auto rows = [&] {
      return Slice{to_index(cuts[{loop.index()}]), to_index(cuts[{loop.index() + 1}])};
    };
    const Tensor part = x[{rows()}];
    EXPECT_EQ(part.shape(), x[{rows()}].shape());
    assign(out, {loop.index()}, sum(part * (b.arange(part.shape()[0]) + 1)));
  }
  EXPECT_THAT(b.run({out}), Are({{2, 0, 20, 5}}));
}

TEST(Control, ScalarsOfArgumentsWrapAndCompareExactlyAndSeeWrites) {
  Sketch b;
  const Tensor small = b.input({1}, {100}, DType::Int8);
  const Tensor huge = b.input({2}, {-9e18, 9e18}, DType::Int64);
  const Tensor doubled = floor_divide(small[{0}] * 2, 8);
  assign(small, {0}, 5);
  EXPECT_THAT(b.run({doubled, small[{0}], huge[{0}] < huge[{1}], huge[{1}] <= huge[{0}]}),
              Are({{-7}, {5}, {1}, {0}}));
}

TEST(Control, ChecksOnlyWhatRuns) {
  const auto item = [](int64_t index, int64_t wanted) {
    Sketch b;
    const Tensor x = b.input({3}, {4, 5, 6});
    const Index i = b.integer(index);
    Variables v;
    for (Branch branch(b, b.integer(wanted)); branch.trace(v);) {
      if (branch.holds()) require(b, x > i, {"all must exceed ", i});
      v.emplace("y", branch.holds() ? x[{i}] : 0);
    }
    return b.run({v.at("y")});
  };
  EXPECT_THAT(item(2, 1), Are({{6}}));
  EXPECT_THAT(item(7, 0), Are({{0}}));
  EXPECT_REFUSED(IndexError, item(-1, 1), "index -1 is out of range for axis 0 of a of shape (3,)");
  EXPECT_REFUSED(IndexError, item(3, 1), "index 3 is out of range");
  EXPECT_REFUSED(ValueError, item(4, 1), "all must exceed 4");
}

TEST(Control, RefusesWhatItCannotCompile) {
  Sketch b;
  const Tensor x = b.input({4}, counting(4), kInt);
  const auto carry = [&](const Tensor& first, const std::function<Tensor(Tensor)>& next,
                         bool parallel = false) {
    Variables v = {{"acc", first}};
    for (Loop loop(b, {.stop = 2, .parallel = parallel}); loop.trace(v);) v.at("acc") = next(v.at("acc"));
    return v.at("acc");
  };
  const auto doubled = [](const Tensor& acc) { return acc * 2; };
  EXPECT_REFUSED(CompileError, carry(x, [](const Tensor& acc) { return acc / 2; }),
                 "acc must keep its type, but is int32 and then float32");
  EXPECT_REFUSED(CompileError, carry(x, [](const Tensor& acc) { return acc[{Slice{1}}]; }),
                 "acc must keep its shape, but has (4,) and then (3,)");
  EXPECT_REFUSED(CompileError, carry(x, doubled, true), "acc is carried from one to the next");
  EXPECT_REFUSED(CompileError, carry(x, [](Tensor acc) { return (acc += 1) * 2; }), "bind acc to a copy");
  const Tensor local = x + 1;
  Tensor alias = carry(local, doubled);
  alias += 1;
  EXPECT_REFUSED(CompileError, local + 1, "bind acc to a copy");

  Tensor leaked = x;
  carry(0, [&](const Tensor& acc) {
    leaked = x + 1;
    return acc;
  });
  EXPECT_REFUSED(CompileError, leaked + 1, "was made inside a run-time loop or branch");
  const std::function<Tensor(Tensor)> nest = [&](const Tensor& acc) { return carry(acc, nest); };
  EXPECT_REFUSED(CompileError, nest(0), "nested at most 8 deep");
  EXPECT_REFUSED(CompileError, b.finish({b.zeros({to_index(x[{0}])})}), "depends on data");
  EXPECT_THAT(b.run({carry(x, doubled)}), Are({{0, 4, 8, 12}}));
}

class Checked : public testing::Test {
 protected:
  void SetUp() override { setenv("TILEWRIGHT_CHECK", "1", 1); }
  void TearDown() override { unsetenv("TILEWRIGHT_CHECK"); }

  // Iteration i of 3 does `out[i * step] = out[i * step + ahead] + 1`.
  static Numbers shift(int64_t step, int64_t ahead, bool written = true) {
    Builder b;
    b.set_locator([] { return SourceLocation{"model.py", 7}; });
    const Tensor out = written ? b.zeros({2, 6}) : b.empty({2, 6});
    out.set_name("out");
    Variables none;
    for (Loop loop(b, {.stop = 3, .parallel = true}); loop.trace(none);) {
      assign(out, {1, loop.index() * step}, out[{1, loop.index() * step + ahead}] + 1);
    }
    return numbers(b.finish({out[{1}]})({})[0]);
  }
};

TEST_F(Checked, FindsRacesAndUnwrittenReads) {
  EXPECT_EQ(shift(2, 1), (Numbers{1, 0, 1, 0, 1, 0}));
  EXPECT_REFUSED(ValueError, shift(0, 1),
                 "out[1, 0] is written in iteration 0 and written in iteration 1 (model.py:7)");
  EXPECT_REFUSED(ValueError, shift(0, 0), "out[1, 0] is written in iteration 0 and read in iteration 1");
  EXPECT_REFUSED(ValueError, shift(1, 1), "out[1, 1] is read in iteration 0 and written in iteration 1");
  EXPECT_REFUSED(ValueError, shift(2, 1, false), "out[1, 1] is read before it is written (model.py:7)");
}

}  // namespace
}  // namespace tilewright::test
