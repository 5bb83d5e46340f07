#include <thread>

#include "frontend/harness.h"

namespace tilewright::test {
namespace {

using enum DType;

// out += scale * x[:, :n].sum(axis=1), for x of shape (t, 3). Also gives x.T.
Kernel accumulate() {
  Builder b("accumulate");
  const Tensor x = b.argument("x", Float32, {"t", 3});
  Tensor out = b.argument("out", Float32, {"t"}, std::nullopt);
  const Index n = b.integer_argument("n");
  out += b.float_argument("scale") * sum(x[{Slice{}, Slice{0, n}}], {.axis = 1});
  return b.finish({x.T()});
}

TEST(Kernel, RunsCompiledAsItDoesInterpreted) {
  const Kernel kernel = accumulate();
  const Array x = make_array({2, 3}, counting(6));
  for (const auto run : {&Kernel::interpret, &Kernel::operator()}) {
    const Array out = make_array({4}, {1, 1, 1, 1});
    const ArrayRef reversed{x.data<float>() + 3, Float32, {2, 3}, {-3, 1}};
    const ArrayRef even{out.data(), Float32, {2}, {2}, true};
    const std::vector<Array> results = (kernel.*run)({reversed, even, 2, 0.5});
    EXPECT_EQ(numbers(out), (Numbers{4.5, 1, 1.5, 1}));
    EXPECT_EQ(results.at(0).shape(), (Extents{3, 2}));
    EXPECT_EQ(numbers(results[0]), (Numbers{3, 0, 4, 1, 5, 2}));

    const ArrayRef no_rows{nullptr, Float32, {0, 3}};
    const ArrayRef nowhere{nullptr, Float32, {0}, {}, true};
    EXPECT_EQ((kernel.*run)({no_rows, nowhere, 2, 1}).at(0).shape(), (Extents{3, 0}));
  }
  EXPECT_THAT(kernel.source(), testing::HasSubstr("tilewright_kernel"));
}

TEST(Kernel, ServesManyThreadsFromCold) {
  Builder b;
  const Kernel kernel = b.finish({sum(b.arange(b.integer_argument("n")))});
  std::array<int64_t, 4> totals{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(totals.size());
    for (int i = 0; i < 4; ++i)
      threads.emplace_back([&, i] { totals[i] = *kernel({100 * i})[0].data<int64_t>(); });
  }
  EXPECT_THAT(totals, testing::ElementsAre(0, 4950, 19900, 44850));
}

TEST(Arguments, AreCheckedAndNamed) {
  const Kernel kernel = accumulate();
  const Array memory = make_array({16}, counting(16));
  const float* data = memory.data<float>();
  const ArrayRef x{data, Float32, {2, 3}};
  const ArrayRef out{data + 8, Float32, {2}, {}, true};
  const auto with_x = [&](const ArrayRef& other) { return kernel.interpret({other, out, 1, 1.0}); };
  const auto with_out = [&](const ArrayRef& other) { return kernel.interpret({x, other, 1, 1.0}); };

  EXPECT_REFUSED(TypeError, kernel.interpret({x}), "accumulate(x, out, n, scale) takes 4 arguments, not 1");
  EXPECT_REFUSED(TypeError, kernel.interpret({x, out, 1.5, 1.0}), "n: expected an integer, not a float");
  EXPECT_REFUSED(TypeError, with_x({data, Int32, {2, 3}}), "x: expected float32, not int32");
  EXPECT_REFUSED(ValueError, with_x({data, Float32, {6}}), "x: expected rank 2, not 1");
  EXPECT_REFUSED(ValueError, with_x({data, Float32, {2, 4}}), "x: axis 1 must have size 3, not 4");
  EXPECT_REFUSED(ValueError, with_x({data, Float32, {1, 3}}), "out: dimension t is 2 at axis 0, but 1 in x");
  EXPECT_REFUSED(ValueError, with_x({data, Float32, {2, 3}, {1, 2}}),
                 "x: axis 1 was declared to have stride 1, not 2");
  EXPECT_REFUSED(ValueError, with_x({data, Float32, {2, 3}, {INT64_MIN, 1}}), "x: its strides reach beyond");
  EXPECT_REFUSED(ValueError, with_out({memory.data<char>() + 33, Float32, {2}, {}, true}),
                 "out: its data is not aligned");
  EXPECT_REFUSED(ValueError, with_out({data + 8, Float32, {2}}),
                 "out: the kernel writes to it, but it is read-only");
  EXPECT_REFUSED(ValueError, with_out({data + 5, Float32, {2}, {}, true}),
                 "out: the kernel writes to it, but it overlaps x");
  EXPECT_REFUSED(ValueError, with_out({data + 8, Float32, {2}, {0}, true}), "overlaps itself");
}

}  // namespace
}  // namespace tilewright::test
