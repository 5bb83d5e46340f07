// Loads, stores, transposes, reductions and scans, on arrays that touch a no-access page.
#include <algorithm>

#include "support.h"

namespace tl::test {
namespace {

template <class T>
void fill(const Guarded<T>& array, i64 low = -100, i64 high = 100) {
  for (T& item : array) item = T(draw(low, high));
}

// `copy` moves n items that lie `stride` apart to a dense array, and from there to the same places in
// another.
template <class T>
[[gnu::noinline]] void check_copy(index stride, void (*copy)(T* out, T* dense, const T* in, index n)) {
  for (index n = 1; n <= 2 * kWide + 1; ++n) {
    for (const Against side : {Against::kStart, Against::kEnd}) {
      const index span = (n - 1) * std::abs(stride) + 1;
      const index first = stride < 0 ? span - 1 : 0;
      const Guarded<T> in(span, side);
      const Guarded<T> dense(n, side);
      const Guarded<T> out(span, side);
      fill(in, -30000, 30000);
      copy(out.data() + first, dense.data(), in.data() + first, n);
      for (index i = 0; i < n; ++i) {
        if (!check(dense[i], in[first + i * stride], "load", stride, n)) return;
      }
      for (index i = 0; i < span; ++i) {
        const bool written = stride == 0 || i % stride == 0;
        if (!check(out[i], written ? in[i] : T(-1), "store", stride, n)) return;
      }
    }
  }
}

template <class T, int N, auto Stride>
void copy_strided(T* out, T* dense, const T* in, index n) {
  for_vectors<N>(n, [&](index j, auto lanes) {
    store(dense + j, load_strided(in + j * Stride, Stride, lanes), lanes);
    store_strided(out + j * Stride, Stride, load(dense + j, lanes), lanes);
  });
}

template <class T, int N, auto... Strides>
void check_copies() {
  (check_copy<T>(Strides, copy_strided<T, N, Strides>), ...);
}

TEST(Memory, StridedAccessTouchesOnlyItsElements) {
  check_copies<i8, kWide, fixed<1>, fixed<2>, index{-3}>();
  check_copies<u8, kNarrow, fixed<1>, fixed<-1>>();
  check_copies<i16, kWide, fixed<1>, fixed<2>>();
  check_copies<i16, kNarrow, fixed<1>>();
  check_copies<i32, kWide, fixed<1>, fixed<2>, fixed<-1>, index{0}>();
  check_copies<i32, kNarrow, fixed<2>>();
  check_copies<i64, kNarrow, fixed<1>, fixed<2>, index{5}>();
}

TEST(Memory, AnyByteButZeroIsTrue) {
  const Guarded<boolean> bytes(256);
  for (int i = 0; i < 256; ++i) bytes[i].bits = i;
  for_vectors<kWide>(fixed<256>, [&](index j, Full<kWide> lanes) {
    store(&bytes[j], bit_and(load(&bytes[j], lanes), splat(boolean{2}, lanes)), lanes);
  });
  for (int i = 0; i < 256; ++i) ASSERT_EQ(bytes[i].bits, i != 0);
}

TEST(Memory, IotaSteps) {
  const Full<kNarrow> lanes;
  for (int i = 0; i < kNarrow; ++i) {
    check(iota(index{1} << 40, -3, lanes).raw[i], (index{1} << 40) - 3 * i, "iota", i);
    check(iota32(-5, 7, lanes).raw[i], 7 * i - 5, "iota32", i);
  }
}

template <class T>
void check_transpose() {
  for (const index rows : {0, 1, 7, 64, 67}) {
    for (const index columns : {0, 1, 16, 35}) {
      const Guarded<T> in(rows * columns);
      const index stride = rows + 1;
      const Guarded<T> out(max(columns * stride - 1, 0));
      fill(in, -30000, 30000);
      transpose(out.data(), stride, rows, columns, [&](index r) { return &in[r * columns]; });
      for (index i = 0; i < columns * stride - 1; ++i) {
        const T expected = i % stride == rows ? T(-1) : in[i % stride * columns + i / stride];
        if (!check(out[i], expected, "transpose", rows, columns)) return;
      }
    }
  }
}

TEST(Transpose, EverySizeOfElement) {
  check_transpose<i8>();
  check_transpose<i16>();
  check_transpose<i32>();
  check_transpose<i64>();
}

template <class Op, class T>
Exact reference(const T* items, index count, index stride) {
  using Limits = std::numeric_limits<T>;
  const Exact highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  Exact result = std::is_same_v<Op, Sum> ? 0 : std::is_same_v<Op, Min> ? highest : -highest - 1;
  for (index i = 0; i < count; ++i) {
    const Exact item = items[i * stride];
    if (std::isnan(item)) return item;
    result = std::is_same_v<Op, Sum>   ? result + item
             : std::is_same_v<Op, Min> ? std::min(result, item)
                                       : std::max(result, item);
  }
  return result;
}

template <class Op, int N, int Unroll, class T>
[[gnu::noinline]] void rows_of(T* out, const T* in, index rows, index repeats, index n) {
  reduce_rows<Op, N, Unroll>(out, rows, repeats, n, [&](index i, index r, index j, auto lanes) {
    return load(in + (i * repeats + r) * n + j, lanes);
  });
}

template <class Op, int N, class T>
[[gnu::noinline]] void columns_of(T* out, const T* in, index rows, index n) {
  reduce_columns<Op, N, 8>(out, rows, n, [&](index r) {
    return [row = in + r * n](index j, auto lanes) { return load(row + j, lanes); };
  });
}

// The items have one sign, so that a dead lane's zero would win a minimum or a maximum.
template <class Op, class T, int N, int Unroll>
void check_reductions() {
  constexpr index kShapes[][2] = {{0, 3}, {3, 0}, {1, 1}, {37, 3}, {33, 16}, {1100, 21}, {10, 2500}};
  for (const auto& [rows, n] : kShapes) {
    const Guarded<T> in(2 * rows * n);
    const i64 low = std::is_same_v<Op, Max> ? -1000 : 1;
    fill(in, low, low + 999);
    if (std::is_floating_point_v<T> && rows * n > 1) in[rows * n] = std::numeric_limits<T>::quiet_NaN();
    const Guarded<T> by_row(rows);
    const Guarded<T> by_column(n);
    rows_of<Op, N, Unroll>(by_row.data(), in.data(), rows, 2, n);
    columns_of<Op, N>(by_column.data(), in.data(), 2 * rows, n);
    for (index i = 0; i < rows; ++i) {
      if (!check(by_row[i], reference<Op>(&in[2 * n * i], 2 * n, 1), "reduce_rows", rows, n)) return;
    }
    for (index j = 0; j < n; ++j) {
      if (!check(by_column[j], reference<Op>(&in[j], 2 * rows, n), "reduce_columns", rows, n)) return;
    }
  }
}

TEST(Reduce, RowsAndColumnsOfEveryShape) {
  check_reductions<Sum, f32, kWide, 4>();
  check_reductions<Sum, i64, kNarrow, 1>();
  check_reductions<Max, f32, kNarrow, 1>();
  check_reductions<Max, i32, kWide, 4>();
  check_reductions<Min, f64, kNarrow, 4>();
}

TEST(Reduce, VisitsEachVectorOnceAndIgnoresDeadLanes) {
  for (const index n : {1, 15, 64, 100}) {
    index visited = 0;
    f32 sum = 0;
    reduce_rows<Sum, kWide, 4>(&sum, 1, 3, n, [&](index, index, index, auto lanes) {
      visited += lanes.count;
      return splat(1.0f, lanes);
    });
    check(visited, 3 * n, "items visited", n);
    check(sum, 3 * n, "sum of ones", n);
  }
}

TEST(Reduce, LongSumsStayAccurate) {
  constexpr index kCount = 65536;
  const std::vector<f32> tenths(kCount, 0.1f);
  const f64 expected = kCount * f64{0.1f};
  f32 sum = 0;
  for (const index n : {index{1}, kCount}) {
    rows_of<Sum, kWide, 4>(&sum, tenths.data(), 1, kCount / n, n);
    EXPECT_NEAR(sum, expected, 3e-7 * expected);
  }
  columns_of<Sum, kWide>(&sum, tenths.data(), kCount, 1);
  EXPECT_NEAR(sum, expected, 3e-6 * expected);
}

TEST(Reduce, EqualRowsGiveEqualBits) {
  constexpr index kRows = 51;
  constexpr index kLength = 29;
  const Guarded<f32> in(kRows * kLength);
  for (index i = 0; i < kRows * kLength; ++i)
    in[i] = i < kLength ? draw(-9999, 9999) / 7.0f : in[i - kLength];
  const Guarded<f32> sums(kRows);
  rows_of<Sum, kWide, 4>(sums.data(), in.data(), kRows, 1, kLength);
  EXPECT_EQ(std::count(sums.begin(), sums.end(), sums[0]), kRows);
}

template <class Op, class T>
void check_scans() {
  constexpr index kRows = 3;
  for (const index n : {0, 1, 16, 39}) {
    const Guarded<T> in(kRows * n);
    const Guarded<T> along(n);
    const Guarded<T> down(kRows * n);
    fill(in);
    scan_row<Op, kWidth<T>>(along.data(), n, [&](index j, auto lanes) { return load(&in[j], lanes); });
    scan_columns<Op, kWidth<T>>(down.data(), n, kRows, n,
                                [&](index r, index j, auto lanes) { return load(&in[r * n + j], lanes); });
    for (index j = 0; j < n; ++j) check(along[j], reference<Op>(in.data(), j + 1, 1), "scan_row", j, n);
    for (index i = 0; i < kRows * n; ++i)
      check(down[i], reference<Op>(&in[i % n], i / n + 1, n), "scan_columns", i, n);
  }
}

TEST(Scan, RunsAlongAndDown) {
  check_scans<Sum, f32>();
  check_scans<Max, f32>();
  check_scans<Sum, i64>();
  check_scans<Max, i64>();
}

}  // namespace
}  // namespace tl::test
