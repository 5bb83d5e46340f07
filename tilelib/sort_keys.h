// Sorts integers: a quicksort that partitions a vector at a time, down to parts for a sorting network.
#pragma once

#include "abi.h"
#include "order.h"
#include "sort_network.h"

namespace tl {

// Whoever may help with one long row. By default nobody does.
struct Helpers {
  Runtime* runtime = nullptr;
  index stage = 0;  // of the launch that asks

  // Runs step(i) for i < count. False if the call has stopped.
  template <class Step>
  [[nodiscard]] bool run(index count, index cycles, Step step) const {
    const Task task = [](const void* closure, Runtime*, index i, char*) {
      (*static_cast<const Step*>(closure))(i);
      return true;
    };
    const Launch launch{task, &step, count, 0, static_cast<double>(cycles), false, nullptr, 0, stage};
    return runtime->run(runtime, &launch, 1);
  }
};

namespace detail {

inline constexpr index kMostNetworkRows = 256;
inline constexpr index kMostRanked = 24;

TL_INLINE index room_for(index n) { return index{1} << (64 - __builtin_clzll(n - 1)); }

// Keys that end up side by side, and as much spare room.
template <class K>
struct Segment {
  K* keys;
  K* spare;
  K* sorted;  // where they go
  index n;
  int guesses;  // how many more pivots may come from a sample
  bool are_equal;

  // A larger network pays only if it is nearly full, and none pays much in narrow registers.
  [[nodiscard]] TL_INLINE bool is_final() const {
    constexpr int N = kLanes<K>;
    if (are_equal || n <= N * (N >= 8 ? 64 : 16)) return true;
    return N >= 8 && n <= N * kMostNetworkRows && 8 * n > 7 * room_for(n);
  }
};

// Keeps the keys up to `pivot` in place, and gives the others.
template <class K>
TL_OUTLINE Segment<K> partition(Segment<K>& all, K pivot) {
  constexpr int N = kLanes<K>;
  const auto [keys, spare, sorted, n, guesses, are_equal] = all;
  index lower = 0;
  index i = 0;
  TL_ROLLED for (; i + N <= n; i += N) {
    const auto key = target::load(keys + i, Full<N>{});
    const u32 above = target::greater_bits(key, broadcast<Register<K>>(pivot));
    target::compress(spare + (i - lower), key, above);
    lower += target::compress(keys + lower, key, above ^ ((1U << N) - 1));
  }
  TL_ROLLED for (; i < n; ++i) {
    const K key = keys[i];
    keys[lower] = spare[i - lower] = key;
    lower += key <= pivot;
  }
  all = {keys, spare + (n - lower), sorted, lower, guesses - 1, false};
  return {spare, keys + lower, sorted + lower, n - lower, guesses - 1, false};
}

template <class K>
TL_INLINE K median(K a, K b, K c) {
  const K low = a < b ? a : b;
  const K high = a < b ? b : a;
  return c < low ? low : c > high ? high : c;
}

// After too many poor samples it halves the range of the keys instead, which bounds the depth by their bits.
template <class K>
TL_INLINE K choose_pivot(const Segment<K>& segment) {
  const K* keys = segment.keys;
  if (segment.guesses > 0) {
    const index step = (segment.n - 1) / 8;
    const auto third = [&](index i) {
      return median(keys[i * step], keys[(i + 3) * step], keys[(i + 6) * step]);
    };
    return median(third(0), third(1), third(2));
  }
  K low = keys[0];
  K high = keys[0];
  TL_ROLLED for (index i = 1; i < segment.n; ++i) {
    low = keys[i] < low ? keys[i] : low;
    high = keys[i] > high ? keys[i] : high;
  }
  return (low & high) + ((low ^ high) >> 1);
}

// Leaves the lower part in `segment`, and gives the upper. Each is shorter than the whole, or all equal.
template <class K>
TL_OUTLINE Segment<K> split(Segment<K>& segment) {
  const K pivot = choose_pivot(segment);
  Segment<K> upper = partition(segment, pivot);
  if (upper.n > 0) return upper;
  if (pivot == lowest<K>) {
    segment.are_equal = true;
  } else {
    upper = partition(segment, K(pivot - 1));
    upper.are_equal = true;
  }
  return upper;
}

template <class K>
TL_OUTLINE void sort_by_network(K* sorted, const K* keys, index n) {
  constexpr int N = kLanes<K>;
  Register<K> rows[kMostNetworkRows];
  const index count = max(room_for(n) / N, kFewestNetworkRows);
  for_vectors<N>(n, [&](index j, auto lanes) TL_INLINE_LAMBDA {
    rows[j / N] = fill_dead(target::load(keys + j, lanes), highest<K>, lanes);
  });
  TL_ROLLED for (index i = ceil_div(n, N); i < count; ++i) rows[i] = broadcast<Register<K>>(highest<K>);
  sort_columns(rows, count);
  TL_ROLLED for (index first = 0, lane = 0; first < n; first += count, ++lane) {
    const index live = min(count, n - first);
    TL_ROLLED for (index i = 0; i < live; ++i) sorted[first + i] = rows[i][lane];
  }
}

// Compares every key with every other. Equal ones get one rank, so the gaps after them are filled.
template <class K>
TL_INLINE void sort_by_ranks(K* sorted, const K* keys, index n) {
  TL_ROLLED for (index i = 0; i < n; ++i) sorted[i] = lowest<K>;
  for_vectors<kLanes<K>>(n, [&](index j, auto lanes) TL_INLINE_LAMBDA {
    const auto ranks = count_smaller(target::load(keys + j, lanes), keys, n);
    TL_ROLLED for (index lane = 0; lane < lanes.count; ++lane) sorted[ranks[lane]] = keys[j + lane];
  });
  K last = lowest<K>;
  TL_ROLLED for (index i = 0; i < n; ++i) sorted[i] = last = sorted[i] > last ? sorted[i] : last;
}

// It recurses into the shorter part, so the stack stays shallow.
template <class K>
TL_OUTLINE void finish_sorting(Segment<K> segment) {  // NOLINT(misc-no-recursion)
  while (!segment.is_final()) {
    const Segment<K> upper = split(segment);
    finish_sorting(upper.n < segment.n ? upper : segment);
    if (upper.n >= segment.n) segment = upper;
  }
  if (segment.n == 0) return;
  if (segment.are_equal) {
    __builtin_memcpy(segment.sorted, segment.keys, segment.n * size_of<K>);
  } else if (segment.n <= kMostRanked) {
    sort_by_ranks(segment.sorted, segment.keys, segment.n);
  } else {
    sort_by_network(segment.sorted, segment.keys, segment.n);
  }
}

// It overwrites `keys` and `spare`. With helpers, rounds of partitions make parts, which are then tasks.
template <class K>
TL_OUTLINE bool sort_keys(K* sorted, K* keys, K* spare, index n, Helpers helpers) {
  constexpr index kMostParts = 512;
  constexpr index kLeastPart = 2048;
  const Segment<K> all{keys, spare, sorted, n, 2 * (64 - __builtin_clzll(n | 1)), false};
  if (helpers.runtime == nullptr) return finish_sorting(all), true;
  Segment<K> parts[kMostParts];
  parts[0] = all;
  index count = 1;
  for (; 2 * count <= min(min(kMostParts, 16 * helpers.runtime->workers), n / kLeastPart); count *= 2) {
    const auto halve = [&](index i) {
      parts[count + i] = parts[i].is_final() ? Segment<K>{} : split(parts[i]);
    };
    if (!helpers.run(count, n, halve)) return false;
  }
  return helpers.run(count, 8 * n, [&](index i) { finish_sorting(parts[i]); });
}

}  // namespace detail
}  // namespace tl
