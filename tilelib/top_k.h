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

// Of a vector's worth of keys, the one that has `rank` of them below it.
template <class K>
TL_OUTLINE K key_of_rank(const K* keys, index rank) {
  constexpr int N = kLanes<K>;
  const auto v = target::load(keys, Full<N>{});
  return reduce_lanes<Max>(Vec<K, N>{count_smaller(v, keys, N) <= K(rank) ? v : lowest<K>}).raw[0];
}

// A key a little beyond the k-th, on the side of the middle, so that the k-th falls in the smaller part.
// The sample starts at random because a fixed one would be defeated by regular input.
template <class K>
TL_INLINE K choose_pivot(const K* keys, index n, index k, u64& random) {
  constexpr int N = kLanes<K>;
  random = random * 6364136223846793005U + 1442695040888963407U;
  const index stride = n / N;
  const index first = index((random >> 32) * (n - (N - 1) * stride) >> 32);
  K sample[N];
  TL_ROLLED for (int i = 0; i < N; ++i) sample[i] = keys[first + i * stride];
  return key_of_rank(sample, (k - 1) * N / n + (2 * k <= n ? N / 8 : -N / 8));
}

// Copies the keys below the pivot or, with `above`, those above it. Returns their number.
template <class K>
TL_OUTLINE index copy_side(K* out, K* keys, index n, K pivot, bool above) {
  constexpr int N = kLanes<K>;
  using V = Register<K>;
  target::store(keys + n, broadcast<V>(pivot), Full<N>{});
  // Complementing the keys reverses their order, so one loop keeps either side.
  const K flip = -K{above};
  index kept = 0;
  TL_ROLLED for (index i = 0; i < n; i += N) {
    const V v = target::load(keys + i, Full<N>{});
    kept += target::compress(out + kept, v, target::greater_bits(broadcast<V>(pivot ^ flip), v ^ flip));
  }
  return kept;
}

// Quickselect for the k-th key, from 1. The keys have room for a vector after them, which is overwritten, and
// `work` for two copies.
template <class K>
TL_OUTLINE Cut<K> find_cut(K* keys, index n, index k, void* work) {
  constexpr int N = kLanes<K>;
  K* const spares[] = {carve<K>(work, n), carve<K>(work, n)};
  for (u64 random = n; n > N;) {
    K* const side = spares[keys == spares[0]];
    const K pivot = choose_pivot(keys, n, k, random);
    // The likelier side goes first, so that most rounds take one pass.
    bool above = 2 * k > n;
    index kept = copy_side(side, keys, n, pivot, above);
    const auto missed = [&]() TL_INLINE_LAMBDA { return above ? k <= n - kept : k > kept; };
    if (missed()) {
      const index first_kept = kept;
      above = !above;
      kept = copy_side(side, keys, n, pivot, above);
      if (missed()) return {pivot, k - (above ? first_kept : kept)};
    }
    k -= above ? n - kept : 0;
    n = kept;
    keys = side;
  }
  const auto last = fill_dead(target::load(keys, Full<N>{}), highest<K>, Part<N>{n});
  target::store(keys, last, Full<N>{});
  const K key = key_of_rank(keys, k - 1);
  return {key, k - __builtin_popcount(target::greater_bits(broadcast<Register<K>>(key), last))};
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

// A key that the first k all reach, for k up to N: each lane's first is a different item.
template <class T>
TL_INLINE Key<T> bound_by_lanes(const T* values, const i32* indices, index n, index k) {
  constexpr int N = kLanes<T>;
  auto best = identity<Min, Key<T>, N>();
  TL_ROLLED for (index i = 0; i + N <= n; i += N) {
    const auto present = less(splat(kAbsent, Full<N>{}), load(indices + i, Full<N>{}));
    const Vec<Key<T>, N> keys{order_keys<true>(target::load(values + i, Full<N>{}))};
    best = minimum(best, where(present, keys, identity<Min, Key<T>, N>()));
  }
  Key<T> firsts[N];
  store(firsts, best, Full<N>{});
  return key_of_rank(firsts, k - 1);
}

// Returns the last of them in order.
template <class T>
TL_OUTLINE Key<T> write_keys(Key<T>* keys, const T* values, index n) {
  constexpr int N = kLanes<T>;
  auto last = identity<Max, Key<T>, N>();
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const Vec<Key<T>, N> v{order_keys<true>(target::load(values + i, lanes))};
    store(keys + i, v, Full<N>{});
    accumulate<Max>(last, v, lanes);
  });
  return reduce_lanes<Max>(last).raw[0];
}

inline constexpr index kSample = 256;

// A key that the first k probably all reach: three standard deviations beyond its place in a sample.
template <class T>
TL_INLINE Key<T> bound_by_sample(const T* values, index n, index k, void* work) {
  T* sample = carve<T>(work, kSample);
  auto* keys = carve<Key<T>>(work, kSample);
  TL_ROLLED for (index i = 0; i < kSample; ++i) sample[i] = values[i * n / kSample];
  write_keys(keys, sample, kSample);
  const index expected = k * kSample / n;
  return find_cut(keys, kSample, expected + expected / 4 + 8, work).key;
}

// Moves the items before the cut to the front, in their order, and returns their number. It works on whole
// vectors, so whatever follows the items may be kept and counted too.
template <class T>
TL_OUTLINE index keep_first(Items<T> items, const Key<T>* keys, Cut<Key<T>>& cut) {
  constexpr int N = kLanes<T>;
  const auto key = broadcast<Register<Key<T>>>(cut.key);
  index ties = cut.ties;
  Items<T> kept{items.values, items.indices, 0};
  TL_ROLLED for (index i = 0; i < items.count; i += N) {
    const auto v = target::load(keys + i, Full<N>{});
    u32 bits = target::greater_bits(key, v);
    for (u32 tied = target::equal_bits(key, v); tied != 0 && ties > 0; --ties) {
      bits |= tied & -tied;
      tied &= tied - 1;
    }
    kept.append(target::load(items.values + i, Full<N>{}), target::load(items.indices + i, Full<N>{}), bits);
  }
  cut.ties = ties;
  return kept.count;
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

  // Whole vectors of held items stay where they are. The rest join the new ones.
  index staying = held / N * N;
  const index joining = held - staying;
  Items<T> items{carve<T>(work, k + n), carve<i32>(work, k + n), joining};
  auto* keys = carve<Key<T>>(work, k + n);
  const auto last_held = write_keys(keys, values, held);

  // New items beyond this key are not among the largest.
  auto bound = highest<Key<T>>;
  if (held == k) {
    bound = last_held;
  } else if (k <= N && n > N) {
    bound = bound_by_lanes(new_values, new_indices, n, k);
  } else if (n >= 4 * max(k, kSample)) {
    bound = bound_by_sample(new_values, n, k, work);
  }
  for (;; bound = highest<Key<T>>, items.count = joining) {
    for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
      const auto v = target::load(new_values + i, lanes);
      const auto at = target::load(new_indices + i, lanes);
      const u32 beyond = target::greater_bits(order_keys<true>(v), broadcast<Register<Key<T>>>(bound));
      items.append(v, at, present_bits(at, lanes) & ~beyond);
    });
    // Otherwise the sample misled.
    if (held == k || items.count - joining >= k || bound == highest<Key<T>>) break;
  }
  const index count = staying + items.count;
  fill_absent(values, indices, count, k);
  if (count == held) return;
  copy_items(items.values, items.indices, values + staying, indices + staying, joining);
  if (count > k) {
    write_keys(keys + staying, items.values, items.count);
    auto cut = find_cut(keys, count, k, work);
    const auto* later_keys = keys + staying;
    staying = keep_first(Items<T>{values, indices, staying}, keys, cut);
    keep_first(items, later_keys, cut);
  }
  copy_items(values + staying, indices + staying, items.values, items.indices, min(k, count) - staying);
}

// As `top_k`, for blocks so short that selecting after each would cost more than they do. The `room` items
// hold at least the k largest: new ones that may be among those are appended, and the list is cut back to k
// only when it has doubled. `room` is at least 2 * k + n + 64. The values of absent items are not defined.
template <class T>
TL_OUTLINE void shortlist(T* values, i32* indices, index room, index k, const T* new_values,
                          const i32* new_indices, index n, void* work) {
  using namespace detail;
  constexpr int N = kLanes<T>;
  // The last two items are always absent. Their values say whether there has been a cut, and at which key.
  T& has_cut = values[room - 1];
  T& cut_key = values[room - 2];
  const auto bound = broadcast<Register<Key<T>>>(__builtin_bit_cast(Key<T>, cut_key));
  const u32 unfiltered = has_cut == T{1} ? 0U : ~0U;

  Items<T> items{values, indices, count_present(indices, room)};
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const auto v = target::load(new_values + i, lanes);
    const auto at = target::load(new_indices + i, lanes);
    items.append(v, at,
                 present_bits(at, lanes) & (unfiltered | target::greater_bits(bound, order_keys<true>(v))));
  });
  const index touched = items.count + N;
  if (items.count >= 2 * k) {
    auto* keys = carve<Key<T>>(work, items.count);
    write_keys(keys, values, items.count);
    auto cut = find_cut(keys, items.count, k, work);
    has_cut = T{1};
    cut_key = __builtin_bit_cast(T, cut.key);
    keep_first(items, keys, cut);
    items.count = k;
  }
  for_vectors<N>(touched - items.count, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    store(indices + items.count + i, splat(kAbsent, lanes), lanes);
  });
}

}  // namespace tl
