// Stable sort.
#pragma once

#include "order.h"

namespace tl {
namespace detail {

// Both sorts call emit(rank, position) for each of the n keys and their positions.

// Compares every key with every other: quadratic, but in vectors and without a mispredicted branch.
template <class K, class Emit>
TL_INLINE void sort_by_ranks(const K* keys, const i32* positions, index n, Emit& emit) {
  constexpr int N = kLanes<K>;
  using V = Register<K>;
  for (index first = 0; first < n; first += N) {
    const V v = target::load(keys + first, Full<N>{});
    V ranks = count_smaller(v, keys, n);
    // An equal key comes first if it stands earlier.
    V mine = lane_numbers<V>() + K(first);
    TL_ROLLED for (index i = 0; i < min(n, first + N); ++i) ranks -= (v == keys[i]) & (mine > K(i));
    TL_ROLLED for (index i = 0; i < min(N, n - first); ++i) emit(ranks[i], positions[first + i]);
  }
}

template <class K>
struct [[gnu::packed]] Ranked {
  UnsignedLike<K> key;
  i32 position;
};

// A radix sort from the lowest byte up, which skips the bytes that all keys share.
template <class K, class Emit>
TL_INLINE void sort_by_bytes(const K* keys, const i32* positions, index n, void* work, Emit& emit) {
  constexpr int kBytes = sizeof(K);
  auto* from = carve<Ranked<K>>(work, n);
  auto* to = carve<Ranked<K>>(work, n);
  u32 counts[kBytes][256] = {};
  TL_ROLLED for (index i = 0; i < n; ++i) {
    const auto key = UnsignedLike<K>(keys[i] ^ lowest<K>);
    from[i] = {key, positions[i]};
    TL_UNROLL for (int byte = 0; byte < kBytes; ++byte)++ counts[byte][u8(key >> 8 * byte)];
  }
  TL_ROLLED for (int byte = 0; byte < kBytes; ++byte) {
    u32* next = counts[byte];
    if (next[u8(from[0].key >> 8 * byte)] == n) continue;
    TL_ROLLED for (u32 digit = 0, start = 0; digit < 256; ++digit) {
      const u32 count = next[digit];
      next[digit] = start;
      start += count;
    }
    TL_ROLLED for (index i = 0; i < n; ++i) {
      const Ranked<K> item = from[i];
      to[next[u8(item.key >> 8 * byte)]++] = item;
    }
    auto* sorted = to;
    to = from;
    from = sorted;
  }
  TL_ROLLED for (index i = 0; i < n; ++i) emit(i, from[i].position);
}

}  // namespace detail

// Absent items come last. The outputs do not overlap the inputs. `work` is aligned to 64 bytes and has
// 3 * (n + 64) * (sizeof(T) + 4) of them.
template <bool Descending, class T>
TL_OUTLINE void sort(T* out_values, i32* out_indices, const T* values, const i32* indices, index n,
                     void* work) {
  using namespace detail;
  constexpr int N = kLanes<T>;
  auto* keys = carve<Key<T>>(work, n);
  i32* positions = carve<i32>(work, n);
  index count = 0;
  for_vectors<N>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const u32 present = present_bits(target::load(indices + i, lanes), lanes);
    target::compress(keys + count, order_keys<Descending>(target::load(values + i, lanes)), present);
    count += target::compress(positions + count, iota32(i, 1, lanes).raw, present);
  });
  const auto emit = [&](index rank, index position) TL_INLINE_LAMBDA {
    out_values[rank] = values[position];
    out_indices[rank] = indices[position];
  };
  if (count <= 32 + 4 * N) {
    sort_by_ranks(keys, positions, count, emit);
  } else {
    sort_by_bytes(keys, positions, count, work, emit);
  }
  fill_absent(out_values, out_indices, count, n);
}

}  // namespace tl
