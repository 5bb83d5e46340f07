// The blocks of docs/cpp.md, which CMakeLists.txt copies out.
#include <cmath>

#include "frontend/harness.h"

namespace tw = tilewright;

namespace tilewright::test {
namespace {

TEST(Manual, TheIndexerFindsTheBestKeys) {
  constexpr int kKeys = 131072;
  constexpr int kWidth = 128;
  constexpr uint16_t kOne = 0x3f80;
  const std::vector<uint16_t> queries(size_t{64} * kWidth, kOne);
  const std::vector<float> weights(64, 1);
  std::vector<uint16_t> keys(size_t{kKeys} * kWidth);
  std::vector<int32_t> best;
  for (int key = 7; key < kKeys; key += kKeys / 2048) {
    keys[static_cast<size_t>(key) * kWidth] = kOne;
    best.push_back(key);
  }
  const auto* q_data = queries.data();
  const auto* k_data = keys.data();
  const auto* w_data = weights.data();
#include "manual/indexer.inc"
  EXPECT_EQ(std::vector(indices, indices + 2048), best);
}

TEST(Manual, TheLoopAddsPositiveItemsUpToANaN) {
  Builder b("positives");
  const Tensor x = b.argument("x", DType::Float32, {"n"});
  const Index n = x.shape()[0];
#include "manual/loop.inc"
  const Kernel kernel = b.finish({v.at("total")});
  const auto items = make_array({5}, {1, -2, 4, NAN, 8});
  EXPECT_EQ(numbers(kernel({ArrayRef{items.data(), DType::Float32, {5}}}).at(0)), Numbers{5});
}

}  // namespace
}  // namespace tilewright::test
