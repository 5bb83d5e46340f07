#include "ir/scalar.h"

#include <gtest/gtest.h>

#include <cmath>

namespace tilewright::ir {
namespace {

TEST(Scalar, SmallFloatsRoundToNearestEven) {
  for (const DTypeTraits& row : kDTypes) {
    const DType dtype = row.dtype;
    if (!is_storage(dtype)) continue;
    for (uint64_t bits = 0; bits + 1 < highest(dtype).bits; ++bits) {
      const double low = to_double({dtype, bits});
      const double high = to_double({dtype, bits + 1});
      ASSERT_EQ(from_double(dtype, low).bits, bits);
      ASSERT_EQ(from_double(dtype, low + (high - low) / 4).bits, bits);
      const bool is_odd = bits % 2 == 1 || dtype == DType::Float8E8M0FNU;  // whose significand is always 1
      ASSERT_EQ(from_double(dtype, low + (high - low) / 2).bits, is_odd ? bits + 1 : bits);
    }
  }
}

TEST(Scalar, SmallFloatsHaveTheirPublishedRanges) {
  EXPECT_EQ(to_double(from_double(DType::Float8E4M3FN, 1e9)), 448);
  EXPECT_EQ(to_double({DType::Float8E4M3FN, 1}), 0x1p-9);
  EXPECT_EQ(to_double(from_double(DType::Float16, 65519)), 65504);
  EXPECT_TRUE(std::isinf(to_double(from_double(DType::Float16, 65520))));
  EXPECT_EQ(to_double({DType::Float16, 1}), 0x1p-24);
}

TEST(Scalar, FloatsSaturateIntoIntegersAndIntegersWrap) {
  EXPECT_EQ(to_integer(from_double(DType::Int8, 300.7)), 127);
  EXPECT_EQ(to_integer(from_double(DType::UInt8, -3)), 0);
  EXPECT_EQ(to_integer(from_double(DType::Int32, std::nan(""))), 0);
  EXPECT_EQ(to_integer(from_double(DType::Int64, 1e19)), INT64_MAX);
  EXPECT_EQ(to_integer(from_integer(DType::Int8, 300)), 44);
}

}  // namespace
}  // namespace tilewright::ir
