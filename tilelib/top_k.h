// Exact top-k, as a merge of new items into those kept so far.
#pragma once

#include "order.h"

namespace tl {
namespace detail {

// The first few keys in order are those below `key`, and the first `ties` of those equal to it.
template <class K>
struct Cut {
  K key;
  index ties;
};

// The lane that has `rank` lanes below it. None is NaN.
template <class V>
TL_INLINE LaneOf<V> lane_of_rank(V keys, index rank) {
  using K = LaneOf<V>;
  K all[width_of<V>];
  __builtin_memcpy(all, &keys, sizeof keys);
  const V early = count_smaller(keys, all, width_of<V>) <= SignedLike<K>(rank) ? keys : lowest<K>;
  return fold<Max>(Vec<K, width_of<V>>{early}).raw[0];
}

// A key a little beyond the k-th, on the side of the middle, so that the k-th falls in the smaller part.
// The sample is random because a regular one would be defeated by regular input.
template <class K>
TL_INLINE K choose_pivot(const K* keys, index n, index k, u64& random) {
  constexpr int N = kLanes<K>;
  const auto sample = load_each(Full<N>{}, [&](index) TL_INLINE_LAMBDA {
    random = random * 6364136223846793005U + 1442695040888963407U;
    return keys[(random >> 32) * n >> 32];
  });
  const index rank = (k - 1) * N / n;
  return lane_of_rank(sample.raw, rank + (2 * rank < N ? N / 8 : -N / 8));
}

// Quickselect for the k-th key, from 1. Both arrays have room for n keys and a vector.
template <class K>
TL_OUTLINE Cut<K> find_cut(K* keys, index n, index k, K* spare) {
  constexpr int N = kLanes<K>;
  using V = Register<K>;
  for (u64 random = n;; keys = spare) {
    // The padding is never below a pivot, so it is never counted there.
    target::store(keys + n, broadcast<V>(highest<K>), Full<N>{});
    const K pivot =
        n <= N ? lane_of_rank(target::load(keys, Full<N>{}), k - 1) : choose_pivot(keys, n, k, random);
    V below{};
    V equal{};
    TL_ROLLED for (index i = 0; i < n; i += N) {
      const V v = target::load(keys + i, Full<N>{});
      below = v < pivot ? below + 1 : below;
      equal = v == pivot ? equal + 1 : equal;
    }
    const index before = fold<Sum>(Vec<K, N>{below}).raw[0];
    const index through = before + fold<Sum>(Vec<K, N>{equal}).raw[0];
    if (before < k && k <= through) return {pivot, k - before};
    // Complementing the keys reverses their order, so one loop keeps either side.
    const K flip = k <= before ? 0 : -1;
    TL_ROLLED for (index i = 0, kept = 0; i < n; i += N) {
      const V v = target::load(keys + i, Full<N>{});
      kept += target::compress(spare + kept, v, target::greater_bits(broadcast<V>(pivot ^ flip), v ^ flip));
    }
    n = flip ? n - through : before;
    k -= through & flip;
  }
}

// Values and their indices, with room for a vector after the last.
template <class T>
struct Items {
  T* values;
  i32* indices;
  index count;

  template <class V, class Indices>
  TL_INLINE void append(V v, Indices at, u32 bits) {
    target::compress(values + count, v, bits);
    count += target::compress(indices + count, at, bits);
  }
};

// Not memcpy, which is slow to start.
template <class T>
TL_OUTLINE void copy_items(T* values, i32* indices, const T* from_values, const i32* from_indices, index n) {
  for_vectors<kLanes<T>>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    store(values + i, load(from_values + i, lanes), lanes);
    store(indices + i, load(from_indices + i, lanes), lanes);
  });
}

// A value that the k largest all reach, for k up to N: each lane's largest is a different item.
template <class T>
TL_INLINE T bound_by_lanes(const T* values, const i32* indices, index n, index k) {
  constexpr int N = kLanes<T>;
  auto best = identity<Max, T, N>();
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const Vec<i32, N> at{fill_dead(target::load(indices + i, lanes), kAbsent, lanes)};
    const auto v = where(less(splat(kAbsent, lanes), at), load(values + i, lanes), identity<Max, T, N>()).raw;
    if constexpr (is_float<T>) {
      best.raw = target::larger(v, best.raw);  // Passes over NaN.
    } else {
      best = maximum(best, {v});
    }
  });
  return lane_of_rank(best.raw, N - k);
}

// The last in order: NaN, if there is one.
template <class T>
TL_INLINE T last_value(const T* values, index n) {
  constexpr int N = kLanes<T>;
  auto last = identity<Min, T, N>();
  for_vectors<N>(n, [&](index i, auto lanes)
                        TL_INLINE_LAMBDA { accumulate<Min>(last, load(values + i, lanes), lanes); });
  return fold<Min>(last).raw[0];
}

// Moves the first k items in order to the front, without reordering them.
template <class T>
TL_INLINE void keep_first(Items<T> items, index k, void* work) {
  constexpr int N = kLanes<T>;
  auto* keys = carve<Key<T>>(work, items.count);
  TL_ROLLED for (index i = 0; i < items.count; i += N) {
    target::store(keys + i, order_keys<true>(target::load(items.values + i, Full<N>{})), Full<N>{});
  }
  auto [key, ties] = find_cut(keys, items.count, k, carve<Key<T>>(work, items.count));
  const auto cut = broadcast<Register<Key<T>>>(key);
  Items<T> kept{items.values, items.indices, 0};
  TL_ROLLED for (index i = 0; i < items.count; i += N) {
    const auto v = target::load(keys + i, Full<N>{});
    u32 bits = target::greater_bits(cut, v);
    for (u32 tied = target::equal_bits(cut, v); tied != 0 && ties > 0; --ties) {
      bits |= tied & -tied;
      tied &= tied - 1;
    }
    kept.append(target::load(items.values + i, Full<N>{}), target::load(items.indices + i, Full<N>{}), bits);
  }
}

TL_INLINE index count_present(const i32* indices, index k) {
  if (indices[k - 1] != kAbsent) return k;
  index low = 0;
  for (index high = indices[0] == kAbsent ? 0 : k; low < high;) {
    const index middle = (low + high) / 2;
    if (indices[middle] == kAbsent) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace detail

// `values` and `indices` hold k items: the present ones first, by ascending index. The n new items have
// ascending indices above those. Afterwards the k largest of both are held in the same way. `work` is aligned
// to 64 bytes and has 3 * (k + n + 64) * (sizeof(T) + 4) of them.
template <class T>
TL_OUTLINE void top_k(T* values, i32* indices, index k, const T* new_values, const i32* new_indices, index n,
                      void* work) {
  using namespace detail;
  constexpr int N = kLanes<T>;
  if (k <= 0) return;
  const index held = count_present(indices, k);

  // New items below this cannot be among the largest. Nothing is below NaN.
  T bound = lowest<T>;
  if (held == k) {
    bound = last_value(values, k);
  } else if (k <= N && n > N) {
    bound = bound_by_lanes(new_values, new_indices, n, k);
  }

  Items<T> items{carve<T>(work, k + n), carve<i32>(work, k + n), held};
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const auto v = target::load(new_values + i, lanes);
    const auto at = target::load(new_indices + i, lanes);
    items.append(v, at, present_bits(at, lanes) & ~target::greater_bits(broadcast<Register<T>>(bound), v));
  });
  fill_absent(values, indices, items.count, k);
  if (items.count == held) return;
  copy_items(items.values, items.indices, values, indices, held);
  if (items.count > k) keep_first(items, k, work);
  copy_items(values, indices, items.values, items.indices, min(k, items.count));
}

}  // namespace tl
