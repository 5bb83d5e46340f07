// Top-k and sort against std::sort.
#include <cstring>

#include <algorithm>

#include "support.h"

namespace tl::test {
namespace {

struct Item {
  Exact value;
  i32 at;
};

// The present items, in order.
[[gnu::noinline]] std::vector<Item> ordered(std::vector<Item> items, bool descending) {
  std::erase_if(items, [](const Item& item) { return item.at == -1; });
  std::sort(items.begin(), items.end(), [&](const Item& a, const Item& b) {
    if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(b.value);
    if (std::isnan(a.value) || a.value == b.value) return a.at < b.at;
    return descending ? a.value > b.value : a.value < b.value;
  });
  return items;
}

[[gnu::noinline]] std::vector<Item> largest(const std::vector<Item>& items, index k) {
  std::vector<Item> kept = ordered(items, true);
  kept.resize(min(k, kept.size()));
  std::sort(kept.begin(), kept.end(), [](const Item& a, const Item& b) { return a.at < b.at; });
  return kept;
}

enum Pattern { kRandom, kFewValues, kSpecial, kRising, kFalling, kLowest, kHighest, kPatterns };

template <class T>
constexpr T kAbsentValue =
    std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::min();

// Arrays as the library takes them.
template <class T>
struct Arrays {
  index size;
  Guarded<T> values{size};
  Guarded<i32> indices{size};

  // Fills them with items whose indices follow `all`'s, and appends these to `all`.
  [[gnu::noinline]] void generate(int pattern, int percent_absent, std::vector<Item>& all) const {
    const std::vector<T> special = special_values<T>();
    for (index i = 0; i < size; ++i) {
      const i32 at = all.size();
      const T choices[kPatterns] = {T(draw(-(1 << 30), 1 << 30)) / 3,
                                    T(draw(-2, 2)),
                                    special[draw(0, special.size() - 1)],
                                    T(at),
                                    T(-at),
                                    kAbsentValue<T>,
                                    std::is_floating_point_v<T> ? special.back() : special[1]};
      values[i] = choices[pattern];
      indices[i] = draw(0, 99) < percent_absent ? -1 : at;
      all.push_back({Exact(values[i]), indices[i]});
    }
  }

  [[gnu::noinline]] bool hold(const std::vector<Item>& expected, int pattern) const {
    for (index i = 0; i < size; ++i) {
      const Item item = i < std::ssize(expected) ? expected[i] : Item{kAbsentValue<T>, -1};
      if (!check(indices[i], item.at, "index", pattern, size) ||
          !check(values[i], item.value, "value", pattern, size)) {
        return false;
      }
    }
    return true;
  }
};

template <class T>
Guarded<char> work_area(index items) {
  return Guarded<char>(3 * (items + 64) * (sizeof(T) + 4) / 64 * 64);
}

template <class T>
void check_top_k() {
  for (int pattern = 0; pattern < kPatterns; ++pattern) {
    for (const index k : {0, 1, 2, 8, 17, 64, 300}) {
      for (const int percent_absent : {0, 40, 98}) {
        const Arrays<T> kept{k};
        std::fill(kept.values.begin(), kept.values.end(), kAbsentValue<T>);
        std::fill(kept.indices.begin(), kept.indices.end(), -1);
        std::vector<Item> all;
        for (const index n : {draw(0, 2) * 700, draw(0, 20), index{256}, index{0}, draw(1, 1500), index{1}}) {
          const Arrays<T> fresh{n};
          fresh.generate(pattern, percent_absent, all);
          top_k(kept.values.data(), kept.indices.data(), k, fresh.values.data(), fresh.indices.data(), n,
                work_area<T>(k + n).data());
          if (!kept.hold(largest(all, k), pattern)) return;
        }
      }
    }
  }
}

template <class T>
void check_shortlist() {
  constexpr index kBlock = 90;
  for (int pattern = 0; pattern < kPatterns; ++pattern) {
    for (const index k : {1, 17, 200}) {
      const index room = 2 * k + kBlock + 64;
      const Arrays<T> list{room};
      const Arrays<T> kept{k};
      for (const Arrays<T>* empty : {&list, &kept}) {
        std::fill(empty->values.begin(), empty->values.end(), kAbsentValue<T>);
        std::fill(empty->indices.begin(), empty->indices.end(), -1);
      }
      std::vector<Item> all;
      for (int block = 0; block < 40; ++block) {
        const Arrays<T> fresh{draw(0, kBlock)};
        fresh.generate(pattern, 20, all);
        shortlist(list.values.data(), list.indices.data(), room, k, fresh.values.data(), fresh.indices.data(),
                  fresh.size, work_area<T>(room + kBlock).data());
      }
      top_k(kept.values.data(), kept.indices.data(), k, list.values.data(), list.indices.data(), room,
            work_area<T>(k + room).data());
      if (!kept.hold(largest(all, k), pattern)) return;
    }
  }
}

template <class T, bool Descending>
void check_sort() {
  for (int pattern = 0; pattern < kPatterns; ++pattern) {
    for (const index n : {0, 1, 2, 15, 16, 33, 48, 49, 80, 145, 300, 513, 2048, 2049, 5001}) {
      for (const int percent_absent : {0, 40, 100}) {
        const Arrays<T> in{n};
        const Arrays<T> out{n};
        std::vector<Item> all;
        in.generate(pattern, percent_absent, all);
        sort<Descending>(out.values.data(), out.indices.data(), in.values.data(), in.indices.data(), n,
                         work_area<T>(n).data(), Wanted::kBoth, {});
        if (!out.hold(ordered(all, Descending), pattern)) return;
        const Arrays<T> alone{n};
        sort<Descending>(alone.values.data(), alone.indices.data(), in.values.data(), in.indices.data(), n,
                         work_area<T>(n).data(), Wanted::kValues, {});
        ASSERT_TRUE(n == 0 || std::memcmp(alone.values.data(), out.values.data(), n * sizeof(T)) == 0);
      }
    }
  }
}

TEST(TopK, Float32) { check_top_k<f32>(); }
TEST(TopK, Float64) { check_top_k<f64>(); }
TEST(TopK, Int32) { check_top_k<i32>(); }
TEST(TopK, Int64) { check_top_k<i64>(); }
TEST(TopK, ShortlistKeepsTheLargest) {
  check_shortlist<f32>();
  check_shortlist<i64>();
}

// The large values are where a regular sample looks, and too few.
TEST(TopK, SurvivesAMisleadingSample) {
  const Arrays<f32> kept{300};
  const Arrays<f32> fresh{4096};
  std::fill(kept.indices.begin(), kept.indices.end(), -1);
  std::vector<Item> all;
  for (i32 i = 0; i < fresh.size; ++i) {
    fresh.values[i] = f32(i % 16 == 0 ? i : -i);
    fresh.indices[i] = i;
    all.push_back({fresh.values[i], i});
  }
  top_k(kept.values.data(), kept.indices.data(), kept.size, fresh.values.data(), fresh.indices.data(),
        fresh.size, work_area<f32>(kept.size + fresh.size).data());
  kept.hold(largest(all, kept.size), kRandom);
}

TEST(Sort, Ascending) {
  check_sort<f32, false>();
  check_sort<i64, false>();
}
TEST(Sort, FixedLength) {
  const Arrays<f32> in{100};
  const Arrays<f32> out{100};
  std::vector<Item> all;
  in.generate(kSpecial, 10, all);
  sort<true>(out.values.data(), out.indices.data(), in.values.data(), in.indices.data(), fixed<100>,
             work_area<f32>(100).data(), Wanted::kBoth, {});
  out.hold(ordered(all, true), kSpecial);
}
TEST(Sort, Descending) {
  check_sort<f32, true>();
  check_sort<f64, true>();
  check_sort<i32, true>();
}

}  // namespace
}  // namespace tl::test
