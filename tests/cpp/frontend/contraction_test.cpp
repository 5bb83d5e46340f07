#include "frontend/harness.h"

namespace tilewright::test {
namespace {

using enum DType;

TEST(Matmul, BroadcastsItsBatches) {
  Sketch b;
  const Tensor x = b.input({2, 1, 2, 3}, counting(12));
  const Tensor y = b.input({"n", 3, 4}, {5, 3, 4}, counting(60));
  Numbers expected(size_t{2} * 5 * 2 * 4);
  for (int p = 0; p < 80; ++p) {
    const int outer = p / 40, inner = p / 8 % 5, row = p / 4 % 2, column = p % 4;
    for (int k = 0; k < 3; ++k) expected[p] += (outer * 6 + row * 3 + k) * (inner * 12 + k * 4 + column);
  }
  const Tensor v = x[{0, 0, 0}];
  EXPECT_THAT(b.run({matmul(x, y), einsum("...ij,...jk", {x, y}), matmul(v, v), matmul(x, v),
                     matmul(b.zeros({2, 0}), b.zeros({0, 3}))}),
              Are({expected, expected, {5}, {5, 14, 23, 32}, Numbers(6)}));
}

TEST(Matmul, NeverRoundsAFloat32Operand) {
  Sketch b;
  const Tensor x = b.input({1}, {257});
  const auto times_one = [&](DType dtype) { return matmul(x, b.ones({1}, dtype)); };
  const Tensor bytes = b.full({300}, 100, Int8);
  EXPECT_EQ(matmul(bytes, bytes).dtype(), Int32);
  EXPECT_EQ(matmul(bytes > 0, bytes > 0).dtype(), Bool);
  EXPECT_THAT(b.run({times_one(BFloat16), times_one(Float16), times_one(Float8E4M3FN), times_one(Int8),
                     matmul(bytes, bytes)}),
              Are({{257}, {257}, {257}, {257}, {3e6}}));
}

TEST(Matmul, NamesItsOperands) {
  Builder b;
  const Tensor q = b.argument("q", Float32, {4, 128});
  const Tensor k = b.argument("k", Float32, {9, 64});
  EXPECT_REFUSED(CompileError, matmul(q, k.T()), "matmul: q has 128 columns but k.T has 64 rows");
}

TEST(Einsum, CoversNumPysForms) {
  Sketch b;
  const Tensor m = b.input({2, 2}, {1, 2, 3, 4});
  const Tensor v = b.input({2}, {1, 10});
  EXPECT_THAT(b.run({einsum("ii", {m}), einsum("ii->i", {m}), einsum("ji", {m}), einsum("ij->j", {m}),
                     einsum("i,j", {v, v}), einsum("i, j, ij ->", {v, v, m}), einsum("ij,k->i", {m, v}),
                     einsum("ij,j->i", {m, v[{Slice{1}}]}), einsum(",i", {2, v})}),
              Are({{5}, {1, 4}, {1, 3, 2, 4}, {4, 6}, {1, 10, 10, 100}, {451}, {33, 77}, {30, 70}, {2, 20}}));
}

TEST(Einsum, ExplainsABadEquation) {
  Builder b;
  const Tensor m = b.argument("m", Float32, {2, 3});
  EXPECT_REFUSED(CompileError, einsum("ij,jk", {m}), "2 terms for 1 operands");
  EXPECT_REFUSED(CompileError, einsum("ijk", {m}), "'ijk' has 3 indices for m of shape (2, 3)");
  EXPECT_REFUSED(CompileError, einsum("i.j", {m}), "only letters");
  EXPECT_REFUSED(CompileError, einsum("ij->k", {m}), "'k' is in no input");
  EXPECT_REFUSED(CompileError, einsum("...j->j", {m}), "needs an ellipsis");
  EXPECT_REFUSED(CompileError, einsum("ii", {m}), "index 'i' is repeated over unequal axes");
  EXPECT_REFUSED(CompileError, einsum("ij,jk", {m, m}), "index 'j' has different sizes");
}

}  // namespace
}  // namespace tilewright::test
