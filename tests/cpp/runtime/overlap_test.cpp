#include "runtime/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace tilewright::runtime {
namespace {

// The address of each byte of each element.
std::vector<const char*> bytes(const ArrayRef& array) {
  std::vector<const char*> all(item_size(array.dtype));
  for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<const char*>(array.data) + i;
  for (size_t axis = 0; axis < array.shape.size(); ++axis) {
    std::vector<const char*> next;
    for (int64_t i = 0; i < array.shape[axis]; ++i) {
      for (const char* byte : all) next.push_back(byte + i * array.strides[axis] * item_size(array.dtype));
    }
    all = next;
  }
  return all;
}

TEST(Overlap, AgreesWithListingTheBytes) {
  const std::vector<int32_t> memory(512);
  std::mt19937 random(1);
  const auto any_view = [&] {
    ArrayRef view{&memory[240 + random() % 24], random() % 2 == 0 ? DType::Int8 : DType::Int32};
    for (size_t axis = random() % 4; axis > 0; --axis) {
      view.shape.push_back(static_cast<int64_t>(random() % 5));
      view.strides.push_back(static_cast<int64_t>(random() % 31) - 15);
    }
    return view;
  };
  for (int trial = 0; trial < 4000; ++trial) {
    const ArrayRef a = any_view();
    const ArrayRef b = any_view();
    const std::vector<const char*> listed = bytes(a);
    const std::set<const char*> distinct(listed.begin(), listed.end());
    const bool shared =
        std::ranges::any_of(bytes(b), [&](const char* byte) { return distinct.contains(byte); });
    ASSERT_EQ(overlap(a, b), shared ? Overlap::Yes : Overlap::No) << "trial " << trial;
    ASSERT_EQ(overlap_with_itself(a), distinct.size() < listed.size() ? Overlap::Yes : Overlap::No)
        << "trial " << trial;
  }
}

TEST(Overlap, SettlesLongInterleavedViews) {
  const std::array<float, 32> start{};
  const int64_t n = int64_t{1} << 30;
  const auto view = [&](int offset, const Extents& shape, const Extents& strides) {
    return ArrayRef{&start[offset], DType::Float32, shape, strides};
  };
  EXPECT_EQ(overlap(view(0, {n}, {2}), view(1, {n}, {2})), Overlap::No);
  EXPECT_EQ(overlap(view(0, {n}, {4}), view(1, {n}, {6})), Overlap::No);
  EXPECT_EQ(overlap(view(0, {n, 17}, {32, 1}), view(17, {n, 15}, {32, 1})), Overlap::No);
  EXPECT_EQ(overlap(view(0, {n, 17}, {64, 1}), view(17, {n, 15}, {96, 1})), Overlap::No);
  EXPECT_EQ(overlap(view(0, {n, 18}, {32, 1}), view(17, {n, 15}, {32, 1})), Overlap::Yes);
}

}  // namespace
}  // namespace tilewright::runtime
