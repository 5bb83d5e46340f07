// Products whose rows lie in a narrower type, against a plain loop. Small whole numbers make results exact.
#include <algorithm>

#include "support.h"

namespace tl::test {
namespace {

template <class T>
T element(f32 value) {
  if constexpr (std::is_class_v<T>) {
    T narrow[kWide];
    store(narrow, convert<T>(splat(value, Full<kWide>{})), Full<kWide>{});
    return narrow[0];
  } else {
    return T(value);
  }
}

struct Shape {
  index m;
  index n;
  index depth;
};
constexpr Shape kShapes[] = {{0, 3, 3},  {3, 0, 3},   {2, 3, 0},    {1, 1, 1},    {5, 2, 64},  {9, 4, 128},
                             {7, 5, 67}, {13, 7, 31}, {50, 9, 200}, {101, 1, 33}, {6, 35, 700}};

// Rows lie `gap` elements apart.
template <class S, class T>
struct Problem : Shape {
  using Sums = detail::Accumulator<T>;

  index pitch;
  Guarded<S> rows{max(0, (m - 1) * pitch + depth)};
  Guarded<T> columns{n * depth};
  Guarded<Sums> out{m * n};
  std::vector<f32> values = std::vector<f32>(m * depth);  // of the rows
  std::vector<i64> product = std::vector<i64>(m * n);

  [[gnu::noinline]] Problem(Shape shape, index gap) : Shape(shape), pitch(shape.depth + gap) {
    std::vector<i64> column(n);
    for (index k = 0; k < depth; ++k) {
      for (index j = 0; j < n; ++j) columns[j * depth + k] = element<T>(f32(column[j] = draw(-128, 127)));
      for (index i = 0; i < m; ++i) {
        const i64 value = std::is_same_v<S, f8>   ? draw(-15, 15)
                          : std::is_same_v<S, u8> ? draw(0, 127) * 2
                                                  : draw(-128, 127);
        rows[i * pitch + k] = element<S>(values[i * depth + k] = f32(value));
        for (index j = 0; j < n; ++j) product[j * m + i] += value * column[j];
      }
    }
  }

  [[nodiscard]] auto row_at() const {
    return [this](index i) -> const S* { return &rows[i * pitch]; };
  }
  [[nodiscard]] auto column_at() const {
    return [this](index j) -> const T* { return &columns[j * depth]; };
  }

  [[gnu::noinline]] void check_out(const char* what) const {
    for (index i = 0; i < m * n; ++i) {
      if (!check(out[i], product[i], what, n, depth)) return;
    }
  }
};

template <class S, class T>
void check_dot_products() {
  for (const Shape shape : kShapes) {
    for (const index gap : {0, 5}) {
      const Problem<S, T> p(shape, gap);
      dot_products(p.out.data(), p.m, p.m, p.n, p.depth, p.row_at(), p.column_at());
      p.check_out("dot_products");
    }
  }
  for (const index gap : {0, 64}) {  // one column of whole cache lines has a loop of its own
    const Problem<S, T> p({37, 1, 192}, gap);
    dot_products(p.out.data(), p.m, p.m, 1, fixed<192>, p.row_at(), p.column_at());
    p.check_out("one column");
  }
}

template <class S, class T>
void check_widened_matmul() {
  for (const Shape shape : kShapes) {
    const Problem<S, T> p(shape, 3);
    const Guarded<char> room(kWidenedRows * (p.depth / 16 + 2) * 64);
    const Guarded<char> bytes((p.n / kWide + 1) * (p.depth + 2) * 64);
    auto* const packed = reinterpret_cast<T*>(bytes.data());
    pack_rows<2>(packed, p.n, p.depth, p.column_at());
    matmul<5, 2, false>(p.m, p.n, p.depth, widened<T>(room.data(), p.row_at()), fixed<1>, packed,
                        [&](index i, index j, auto lanes, auto sums) {
                          store_strided(&p.out[j * p.m + i], p.m, sums, lanes);
                        });
    p.check_out("widened");
  }
}

// The problem's rows are the terms here, so the sums are of other items than it has.
template <class S>
void check_scaled_rows() {
  for (const Shape shape : kShapes) {
    const Problem<S, f32> p(shape, 5);
    const Guarded<f32> factors(p.n * p.m);
    const Guarded<f32> out(p.n * p.depth);
    for (f32& factor : factors) factor = f32(draw(-9, 9));
    scaled_rows(
        out.data(), p.depth, p.n, p.depth, p.m, [&](index i) { return factors.data() + i * p.m; },
        p.row_at());
    for (index at = 0; at < p.n * p.depth; ++at) {
      f32 sum = 0;
      for (index k = 0; k < p.m; ++k)
        sum += factors[at / p.depth * p.m + k] * p.values[k * p.depth + at % p.depth];
      if (!check(out[at], sum, "scaled_rows", p.n, p.m)) return;
    }
  }
}

TEST(ScaledRows, EachType) {
  check_scaled_rows<f32>();
  check_scaled_rows<bf16>();
  check_scaled_rows<i8>();
}

TEST(DotProducts, Float32) { check_dot_products<f32, f32>(); }
TEST(DotProducts, FromBfloat16) { check_dot_products<bf16, f32>(); }
TEST(DotProducts, FromFloat16) { check_dot_products<f16, f32>(); }
TEST(DotProducts, FromFloat8) { check_dot_products<f8, f32>(); }
TEST(DotProducts, FromInt8) { check_dot_products<i8, f32>(); }
TEST(DotProducts, Int16FromBytes) {
  check_dot_products<i8, i16>();
  check_dot_products<u8, i16>();
}
#if defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD) || defined(TL_EMULATE_WIDE)
TEST(DotProducts, Int8) { check_dot_products<i8, i8>(); }
#endif
#if defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) || defined(TL_EMULATE_WIDE)
TEST(DotProducts, Bfloat16) { check_dot_products<bf16, bf16>(); }
#endif

TEST(WidenedRows, Matmul) {
  check_widened_matmul<bf16, f32>();
  check_widened_matmul<f8, f32>();
  check_widened_matmul<i8, i16>();
}

TEST(WidenedRows, EveryFloat8IsExact) {
  constexpr index kDepth = 128;
  const Guarded<f8> rows(256 * kDepth);
  const Guarded<f32> ones(kDepth);
  const Guarded<f32> out(256);
  std::fill(rows.begin(), rows.end(), f8{0});
  std::fill(ones.begin(), ones.end(), 1);
  for (index code = 0; code < 256; ++code) rows[code * kDepth + code % kDepth] = f8{u8(code)};
  dot_products(
      out.data(), 256, 256, 1, fixed<kDepth>, [&](index i) { return &rows[i * kDepth]; },
      [&](index) { return ones.data(); });
  for (int code = 0; code < 256; ++code) {
    const int exponent = code >> 3 & 15;
    const Exact size = (code & 127) == 127
                           ? NAN
                           : std::ldexp((code & 7) + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10);
    check(out[code], (code < 128 ? size : -size) + 0, "f8", code);
  }
}

TEST(Fetcher, AsksForEachRowOnceAndForNoOther) {
  const std::vector<f32> row(100);
  std::vector<int> asked(7);
  Fetcher fetcher(7, 100, 30, [&](index i) {
    ++asked.at(i);
    return row.data();
  });
  for (int step = 0; step < 5; ++step) fetcher.advance(3);
  EXPECT_EQ(asked.back(), 0);
  for (int step = 0; step < 9; ++step) fetcher.advance(3);
  EXPECT_EQ(asked, std::vector<int>(7, 1));
}

}  // namespace
}  // namespace tl::test
