// What the passes make of typical kernels at real sizes.
#include <gmock/gmock.h>

#include "ir/print.h"
#include "passes/kernels.h"
#include "passes/pipeline.h"
#include "support/support.h"

namespace tilewright::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

ir::Function plan(const Definition& define) { return passes::lower(trace(define), wide_target()); }

std::vector<ir::Launch> launches(const ir::Function& function) {
  std::vector<ir::Launch> all;
  ir::walk(function.body, [&](const ir::Op& op) {
    if (op.is<ir::Launch>()) all.push_back(*op.as<ir::Launch>());
  });
  return all;
}

// Whether it is one launch, or one for few rows and one for many, whose scratch is constant and fits in L2.
testing::AssertionResult is_fused(const ir::Function& function, size_t versions = 1) {
  const std::vector<ir::Launch> all = launches(function);
  const auto fits = [](const ir::Launch& x) {
    return ir::provably_at_most(x.scratch, 2 * wide_target().l2_bytes);
  };
  if (all.size() == versions && std::ranges::all_of(all, fits)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << ir::print(function).text;
}

TEST(Plan, TheIndexerSumsItsHeadsInTheMatmulsRegistersAndSplitsItsKeys) {
  for (const auto& [heads, size] : {std::pair(64, 128), std::pair(32, 64), std::pair(128, 256)}) {
    const ir::Function function = plan(indexer(heads, size, 2048));
    EXPECT_TRUE(is_fused(function));
    EXPECT_THAT(ir::print(function).text, AllOf(HasSubstr("chained reduce add"), HasSubstr("join splits")));
  }
}

TEST(Plan, AttentionIsOnePassThatSkipsMaskedTiles) {
  const ir::Function function = plan(causal_attention(128));
  EXPECT_TRUE(is_fused(function));  // a few rows see a few keys, and need no version of their own
  EXPECT_THAT(ir::print(function).text, ContainsRegex("loop \\(unmasked < in_view\\)"));
  int matmuls = 0;
  const ir::Op& launch = function.body.ops.end()[-2];  // then it runs
  ir::walk(launch.regions.at(0), [&](const ir::Op& op) { matmuls += op.is<ir::Contract>() ? 1 : 0; });
  EXPECT_EQ(matmuls, 2);
}

TEST(Plan, ScaledWeightsAreStreamedAsTheyLie) {
  const ir::Function function = plan([](Builder& b) {
    const Tensor x = b.argument("x", DType::BFloat16, {"t", 4096});
    const Tensor w = b.argument("w", DType::Float8E4M3FN, {8192, 4096});
    const Tensor scale = repeat(repeat(b.argument("scale", DType::Float32, {64, 32}), 128, 0), 128, 1);
    return std::vector{matmul(x, transpose((w * scale).astype(DType::BFloat16)))};
  });
  EXPECT_TRUE(is_fused(function, 2));
  EXPECT_THAT(ir::print(function).text,
              ContainsRegex("contract [^\n]* in lanes\\) \\{ convert<float32>\\(%w\\["));
}

TEST(Plan, TwoResultsShareOnePassOverTheirInput) { EXPECT_TRUE(is_fused(plan(add_and_normalise(7168)))); }

TEST(Plan, GatheredRowsNeverReachWorkspace) {
  ir::walk(plan(gathered(576)).body, [](const ir::Op& op) {
    if (op.is<ir::Alloc>() && op.results[0]->rank() == 3) {
      EXPECT_NE(op.results[0]->shape[2], Index(576));
    }
  });
}

TEST(Plan, ATaskWaitsOnlyForTheRowsThatItReads) {
  const std::vector<ir::Launch> all = launches(plan([](Builder& b) {
    const Tensor x = b.argument("x", DType::Float32, {"t", 512});
    const Tensor y = b.argument("y", DType::Float32, {"t", 512});
    assign(x, {}, exp(x));
    assign(y, {}, tanh(y));
    return std::vector{x + 1};
  }));
  ASSERT_EQ(all.size(), 3);
  EXPECT_TRUE(all[1].waits.empty());
  ASSERT_EQ(all[2].waits.size(), 1);
  EXPECT_EQ(all[2].waits[0].launch, 0);
  EXPECT_TRUE(all[2].waits[0].tasks.has_value());
}

TEST(Plan, ALongChainReusesItsWorkspace) {
  const ir::Function function = plan([](Builder& b) {
    Tensor x = b.argument("x", DType::Float32, {2048, 2048});
    for (int i = 0; i < 8; ++i) x = matmul(x, x);
    return std::vector{x};
  });
  int fresh = 0;
  ir::walk(function.body,
           [&](const ir::Op& op) { fresh += op.is<ir::Alloc>() && !op.as<ir::Alloc>()->reuses ? 1 : 0; });
  EXPECT_LE(fresh, 5);  // the result, and four of seven intermediates
}

}  // namespace
}  // namespace tilewright::test
