#include "frontend/harness.h"
#include "jit/program.h"

namespace tilewright::test {
namespace {

using enum DType;

TEST(Builder, RefusesWhatBelongsToAnother) {
  Builder first;
  Builder second;
  const Tensor x = first.argument("x", Float32, {"t"});
  const Tensor y = second.argument("y", Float32, {"t"});
  EXPECT_REFUSED(CompileError, x + y, "y of shape (t,) belongs to another kernel");
  EXPECT_REFUSED(CompileError, second.zeros(x.shape()), "the integer t belongs to another kernel");
  EXPECT_REFUSED(CompileError, exp(Tensor(1.0)), "no operand belongs to a kernel");
  first.finish({x});
  EXPECT_REFUSED(CompileError, -x, "belongs to a kernel that is finished");
  EXPECT_REFUSED(CompileError, first.finish(), "already finished");
}

TEST(Builder, StatesItsLimits) {
  Sketch b;
  const int64_t big = int64_t{1} << 40;
  EXPECT_REFUSED(CompileError, b.zeros(Shape(11, 1)), "rank 11, but the limit is 10");
  EXPECT_REFUSED(CompileError, b.zeros({big, big}), "at most 2**56 elements");
  EXPECT_REFUSED(CompileError, b.zeros({-1}), "cannot be negative");
  EXPECT_REFUSED(CompileError, sort(b.zeros({big})), "indices are int32");
  const Index n = b.integer(big);
  EXPECT_REFUSED(ValueError, b.run({sum(b.zeros({n, n}))}), "at most 2**56 elements");

  Builder endless;
  EXPECT_THAT(refusal([&] {
                for (int i = 0; i <= 20'000; ++i) endless.zeros({});
              }),
              testing::HasSubstr("at most 20000 operations"));
}

TEST(Builder, TiesNamedSizes) {
  Builder b;
  b.argument("q", Float32, {{"h", 64}});
  EXPECT_REFUSED(ValueError, b.argument("w", Float32, {{"h", 32}}),
                 "w: dimension h is 32 at axis 0, but 64 in q");
  b.set_tile("s", 8);
  EXPECT_REFUSED(CompileError, b.finish(), "no argument has a dimension of that name");
}

TEST(Builder, PassesNamesAndHintsToTheCompiler) {
  Builder b;
  const Tensor q = b.argument("q", BFloat16, {"t", {"d", 8}});
  const Tensor k = b.argument("k", BFloat16, {"s", {"d", 8}});
  b.set_tile("s", 512);
  b.set_label("scores");
  const Tensor score = matmul(q, k.T());
  score.set_name("score");
  const Kernel kernel = b.finish({score});

  const ir::Function& function = jit::KernelAccess::program(kernel).function;
  const ir::Op& first = function.body.ops.at(0);
  ASSERT_TRUE(first.is<ir::Contract>()) << "a view costs no operation";
  std::string axes;
  for (const ir::Axis& axis : first.axes) axes += ir::as_symbol(axis.var)->name;
  EXPECT_EQ(axes, "tsd");
  EXPECT_EQ(first.label, "scores");
  EXPECT_EQ(first.results[0]->name, "score");
  ASSERT_EQ(function.hints.size(), 1U);
  EXPECT_EQ(function.hints[0].argument->name, "k");
}

}  // namespace
}  // namespace tilewright::test
