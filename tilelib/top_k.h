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

// The lane that has `rank` lanes before it in order.
template <class V>
TL_INLINE LaneOf<V> lane_of_rank(V keys, index rank) {
  using K = LaneOf<V>;
  K all[width_of<V>];
  __builtin_memcpy(all, &keys, sizeof keys);
  const V early = count_smaller(keys, all, width_of<V>) <= K(rank) ? keys : lowest<K>;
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

// Quickselect for the k-th key, from 1. Overwrites the keys.
template <class K>
TL_OUTLINE Cut<K> find_cut(K* keys, index n, index k) {
  constexpr int N = kLanes<K>;
  using V = Register<K>;
  for (u64 random = n;;) {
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
      kept += target::compress(keys + kept, v, target::greater_bits(broadcast<V>(pivot ^ flip), v ^ flip));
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

// A key that none of the first k is above, for k up to N: each lane's best is a different item.
template <class T>
TL_INLINE Key<T> bound_by_lanes(const T* values, const i32* indices, index n, index k) {
  constexpr int N = kLanes<T>;
  auto best = identity<Min, Key<T>, N>();
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const auto present = less(splat(kAbsent, lanes), load(indices + i, lanes));
    const Vec<Key<T>, N> keys{order_keys<true>(target::load(values + i, lanes))};
    accumulate<Min>(best, where(present, keys, best), lanes);
  });
  return lane_of_rank(best.raw, k - 1);
}

template <class T>
TL_INLINE Key<T> last_key(const T* values, index n) {
  constexpr int N = kLanes<T>;
  auto last = identity<Max, Key<T>, N>();
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    accumulate<Max>(last, Vec<Key<T>, N>{order_keys<true>(target::load(values + i, lanes))}, lanes);
  });
  return fold<Max>(last).raw[0];
}

// Moves the first k items in order to the front, without reordering them.
template <class T>
TL_INLINE void keep_first(Items<T> items, index k, Key<T>* keys) {
  constexpr int N = kLanes<T>;
  TL_ROLLED for (index i = 0; i < items.count; i += N) {
    target::store(keys + i, order_keys<true>(target::load(items.values + i, Full<N>{})), Full<N>{});
  }
  auto [key, ties] = find_cut(keys, items.count, k);
  const auto cut = broadcast<Register<Key<T>>>(key);
  // What lies past the end can be taken too, but only after all k.
  Items<T> kept{items.values, items.indices, 0};
  TL_ROLLED for (index i = 0; i < items.count; i += N) {
    const auto v = target::load(items.values + i, Full<N>{});
    u32 bits = target::greater_bits(cut, order_keys<true>(v));
    for (u32 tied = target::equal_bits(cut, order_keys<true>(v)); tied != 0 && ties > 0; --ties) {
      bits |= tied & -tied;
      tied &= tied - 1;
    }
    kept.append(v, target::load(items.indices + i, Full<N>{}), bits);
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

  // Only new items with keys up to this can be among the first k.
  Key<T> bound = highest<Key<T>>;
  if (held == k) {
    bound = last_key(values, k);
    if (bound == lowest<Key<T>>) return;
    --bound;
  } else if (k <= N) {
    bound = bound_by_lanes(new_values, new_indices, n, k);
  }

  Items<T> items{carve<T>(work, k + n), carve<i32>(work, k + n), held};
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const auto v = target::load(new_values + i, lanes);
    const auto at = target::load(new_indices + i, lanes);
    const u32 beyond = target::greater_bits(order_keys<true>(v), broadcast<Register<Key<T>>>(bound));
    items.append(v, at, present_bits(at, lanes) & ~beyond);
  });
  if (items.count > held) {
    __builtin_memcpy(items.values, values, held * sizeof(T));
    __builtin_memcpy(items.indices, indices, held * sizeof(i32));
    if (items.count > k) keep_first(items, k, carve<Key<T>>(work, k + n));
    __builtin_memcpy(values, items.values, min(k, items.count) * sizeof(T));
    __builtin_memcpy(indices, items.indices, min(k, items.count) * sizeof(i32));
  }
  fill_absent(values, indices, items.count, k);
}

}  // namespace tl
