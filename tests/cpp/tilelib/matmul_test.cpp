// Packing and multiplication against a plain loop. Operands are small whole numbers, so results are exact.
#include <algorithm>
#include <bit>

#include "support.h"

namespace tl::test {
namespace {

template <class T>
using Sums = detail::Accumulator<T>;

struct Shape {
  index m;
  index n;
  index depth;
};

// Operands, each against a no-access page, and their product.
template <class T>
struct Problem : Shape {
  static constexpr index kGroup = sizeof(T) < 4 ? 4 / sizeof(T) : 1;

  Guarded<T> streamed{m * depth};
  Guarded<T> streamed_transposed{m * depth};
  Guarded<T> by_column{n * depth};
  Guarded<T> by_depth{n * depth};
  // Aligned for a vector, because its size is a multiple of one.
  Guarded<T> packed{detail::ceil_div(n, kWidth<T>) * kWidth<T> *
                    (detail::ceil_div(depth, kGroup) * kGroup + (sizeof(T) < 8 ? kGroup : 0))};
  std::vector<i64> product = std::vector<i64>(m * n);

  static T element(i64 value) {
    if constexpr (std::is_same_v<T, bf16>) {
      return {u16(std::bit_cast<u32>(f32(value)) >> 16)};
    } else {
      return T(value);
    }
  }

  [[gnu::noinline]] explicit Problem(Shape shape) : Shape(shape) {
    std::vector<i64> column(n);
    for (index k = 0; k < depth; ++k) {
      for (index j = 0; j < n; ++j) {
        column[j] = draw(-128, 127);
        by_column[j * depth + k] = by_depth[k * n + j] = element(column[j]);
      }
      for (index i = 0; i < m; ++i) {
        const i64 value = draw(-128, 127);
        streamed[i * depth + k] = streamed_transposed[k * m + i] = element(value);
        for (index j = 0; j < n; ++j) product[i * n + j] += value * column[j];
      }
    }
  }

  // Adds to `out`, so that a vector that is visited twice shows.
  template <int Rows, int Vectors, bool InRegisters, class Step>
  [[gnu::noinline]] void check_product(const T* rows, index row_stride, Step step) const {
    const Guarded<Sums<T>> out(m * n);
    std::fill(out.begin(), out.end(), 0);
    matmul<Rows, Vectors, InRegisters>(
        m, n, depth, [&](index i) { return rows + i * row_stride; }, step, packed.data(),
        [&](index i, index j, auto lanes, auto sums) {
          store(&out[i * n + j], add(load(&out[i * n + j], lanes), sums), lanes);
        });
    for (index i = 0; i < m * n; ++i) {
      if (!check(out[i], product[i], "matmul", n, depth)) return;
    }
  }
};

constexpr Shape kShapes[] = {{0, 3, 3},      {3, 0, 3},    {2, 3, 0},     {1, 1, 1},
                             {5, 16, 2},     {13, 17, 35}, {7, 64, 64},   {101, 70, 7},
                             {200, 133, 69}, {27, 9, 601}, {198, 1, 512}, {3, 3, 1091}};

template <class T, int Rows, int Vectors, bool InRegisters>
void check_matmul() {
  for (const Shape shape : kShapes) {
    const Problem<T> p(shape);
    pack_rows<Vectors>(p.packed.data(), p.n, p.depth, [&](index j) { return &p.by_column[j * p.depth]; });
    p.template check_product<Rows, Vectors, InRegisters>(p.streamed.data(), p.depth, fixed<1>);
    std::fill(p.packed.begin(), p.packed.end(), p.element(-1));
    pack_columns<Vectors>(p.packed.data(), p.n, p.depth, [&](index k) { return &p.by_depth[k * p.n]; });
    p.template check_product<Rows, Vectors, InRegisters>(p.streamed.data(), p.depth, fixed<1>);
    if constexpr (std::is_same_v<T, f32>) {
      p.template check_product<Rows, Vectors, false>(p.streamed_transposed.data(), 1, p.m);
    }
  }
}

TEST(Matmul, Float32) { check_matmul<f32, 4, 2, true>(); }
TEST(Matmul, Float64) { check_matmul<f64, 2, 3, false>(); }
TEST(Matmul, Int32) { check_matmul<i32, 5, 1, false>(); }
TEST(Matmul, Int64) { check_matmul<i64, 1, 2, true>(); }
TEST(Matmul, Int16) { check_matmul<i16, 3, 2, false>(); }
#if defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD) || defined(TL_EMULATE_WIDE)
TEST(Matmul, Int8) { check_matmul<i8, 6, 4, false>(); }
#endif
#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) || defined(TL_EMULATE_WIDE)
TEST(Matmul, Bfloat16) { check_matmul<bf16, 8, 3, false>(); }
#endif

// Every live value is positive and every dead one is not, so a dead lane would win.
TEST(MatmulReduce, IgnoresDeadLanesAndRows) {
  for (const Shape shape : kShapes) {
    const Problem<f32> p(shape);
    const Guarded<f32> out(p.m);
    const Guarded<f32> bias(p.n);
    std::fill(bias.begin(), bias.end(), 0x1p21f);
    pack_rows<2>(p.packed.data(), p.n, p.depth, [&](index j) { return &p.by_column[j * p.depth]; });
    matmul_reduce<Min, 3, 2, false>(
        out.data(), p.m, p.n, p.depth, [&](index i) { return &p.streamed[i * p.depth]; }, fixed<1>,
        p.packed.data(),
        [&](index, index j, auto lanes, auto sums) { return add(sums, load(&bias[j], lanes)); });
    for (index i = 0; i < p.m; ++i) {
      Exact expected = INFINITY;
      for (index j = 0; j < p.n; ++j) expected = std::min(expected, p.product[i * p.n + j] + 0x1p21L);
      if (!check(out[i], expected, "matmul_reduce", p.m, p.n)) return;
    }
  }
}

TEST(MatmulReduce, OnePanelSumsFromPositiveZero) {
  const Problem<f32> p({203, 2 * kWide, 5});
  const Guarded<f32> out(p.m);
  pack_rows<2>(p.packed.data(), p.n, p.depth, [&](index j) { return &p.by_column[j * p.depth]; });
  matmul_reduce<Sum, 5, 2, true>(
      out.data(), p.m, fixed<2 * kWide>, p.depth, [&](index i) { return &p.streamed[i * p.depth]; }, fixed<1>,
      p.packed.data(),
      [](index i, index, auto lanes, auto sums) { return i % 2 == 0 ? sums : splat(-0.0f, lanes); });
  for (index i = 0; i < p.m; ++i) {
    Exact expected = 0;
    for (index j = 0; j < p.n && i % 2 == 0; ++j) expected += p.product[i * p.n + j];
    if (!check(out[i], expected, "matmul_reduce", i)) return;
  }
}

TEST(MatmulReduce, EqualRowsGiveEqualBits) {
  const Problem<f32> p({1, 3 * kWide, 32});
  const Guarded<f32> out(119);
  pack_rows<2>(p.packed.data(), p.n, p.depth, [&](index j) { return &p.by_column[j * p.depth]; });
  matmul_reduce<Sum, 6, 2, true>(
      out.data(), 119, fixed<3 * kWide>, fixed<32>, [&](index) { return p.streamed.data(); }, fixed<1>,
      p.packed.data(),
      [](index, index, Full<kWide> lanes, auto sums) { return mul(relu(sums), splat(0.1f, lanes)); });
  f64 expected = 0;
  for (const i64 value : p.product) expected += 0.1 * max(value, 0);
  EXPECT_NEAR(out[0], expected, 1e-6 * expected);
  EXPECT_EQ(std::count(out.begin(), out.end(), out[0]), 119);
}

}  // namespace
}  // namespace tl::test
