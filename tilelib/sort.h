// Stable sort.
#pragma once

#include "order.h"
#include "scan.h"
#include "sort_network.h"

namespace tl {
namespace detail {

// Each sort calls emit(rank, position) for each of the n keys and their positions.

// Compares every key with every other: quadratic, but in vectors and without a mispredicted branch.
template <class K, class Emit>
TL_INLINE void sort_by_ranks(const K* keys, const i32* positions, index n, Emit& emit) {
  constexpr int N = kLanes<K>;
  using V = Register<K>;
  for (index first = 0; first < n; first += N) {
    const V v = target::load(keys + first, Full<N>{});
    const index live = min(N, n - first);
    // An equal key comes first if it stands earlier: in an earlier vector, or an earlier lane of this one.
    V ranks = count_smaller(v, keys + first, n - first);
    TL_ROLLED for (index i = 0; i < first; ++i) ranks = keys[i] <= v ? ranks + 1 : ranks;
    TL_ROLLED for (index i = 0; i < live; ++i) ranks -= (keys[first + i] == v) & (K(i) < lane_numbers<V>());
    TL_ROLLED for (index i = 0; i < live; ++i) emit(ranks[i], positions[first + i]);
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
  i32 counts[kBytes][256] = {};
  TL_ROLLED for (index i = 0; i < n; ++i) {
    const auto key = UnsignedLike<K>(keys[i] ^ lowest<K>);
    from[i] = {key, positions[i]};
    TL_UNROLL for (int byte = 0; byte < kBytes; ++byte)++ counts[byte][u8(key >> 8 * byte)];
  }
  TL_ROLLED for (int byte = 0; byte < kBytes; ++byte) {
    i32* ends = counts[byte];
    if (ends[u8(from[0].key >> 8 * byte)] == n) continue;
    scan_row<Sum, kLanes<i32>>(ends, fixed<256>,
                               [&](index j, auto lanes) TL_INLINE_LAMBDA { return load(ends + j, lanes); });
    TL_ROLLED for (index i = n - 1; i >= 0; --i) {
      const Ranked<K> item = from[i];
      to[--ends[u8(item.key >> 8 * byte)]] = item;
    }
    auto* sorted = to;
    to = from;
    from = sorted;
  }
  TL_ROLLED for (index i = 0; i < n; ++i) emit(i, from[i].position);
}

// A 32-bit key above its position makes an integer that no other equals, so the network is stable.
template <class Emit>
TL_INLINE void sort_by_network(const i32* keys, const i32* positions, index n, void* work, Emit& emit) {
  constexpr int N = kLanes<i64>;
  auto* rows = static_cast<Register<i64>*>(work);
  index count = kFewestNetworkRows;
  while (count * N < n) count *= 2;
  TL_ROLLED for (index i = 0; i < count; ++i) {
    rows[i] = broadcast<Register<i64>>(highest<i64>);
    if (i * N >= n) continue;
    const auto key = target::load(keys + i * N, Full<N>{});
    const auto position = target::load(positions + i * N, Full<N>{});
    rows[i] = fill_dead(cast<i64>(key) << 32 | cast<i64>(position), highest<i64>, Part<N>{n - i * N});
  }
  sort_columns(rows, count);
  TL_ROLLED for (index first = 0, lane = 0; first < n; first += count, ++lane) {
    const index live = min(count, n - first);
    TL_ROLLED for (index i = 0; i < live; ++i) emit(first + i, i32(rows[i][lane]));
  }
}

enum class Method { kRanks, kNetwork, kBytes };

// The network pays only for narrow keys in wide registers, and while it fits the first cache.
template <class T>
constexpr Method method_for(index n) {
  if (sizeof(T) == 4 && target::kVectorBytes == 64) {
    return n <= 48 ? Method::kRanks : n <= 4096 ? Method::kNetwork : Method::kBytes;
  }
  return n <= 16 + 8 * kLanes<T> ? Method::kRanks : Method::kBytes;
}

template <Method How, bool Descending, class T>
TL_OUTLINE void sort_by(T* out_values, i32* out_indices, const T* values, const i32* indices, index n,
                        void* work) {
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
  if constexpr (How == Method::kRanks) {
    sort_by_ranks(keys, positions, count, emit);
  } else if constexpr (How == Method::kNetwork) {
    sort_by_network(keys, positions, count, work, emit);
  } else if (count > 0) {
    sort_by_bytes(keys, positions, count, work, emit);
  }
  fill_absent(out_values, out_indices, count, n);
}

}  // namespace detail

// Absent items come last. The outputs do not overlap the inputs. `work` is aligned to 64 bytes and has
// 3 * (n + 64) * (sizeof(T) + 4) of them.
template <bool Descending, class T>
TL_OUTLINE void sort(T* out_values, i32* out_indices, const T* values, const i32* indices, index n,
                     void* work) {
  using namespace detail;
  constexpr Method kMedium = method_for<T>(1024);
  const Method method = method_for<T>(n);
  const auto run = method == Method::kRanks ? sort_by<Method::kRanks, Descending, T>
                   : method == kMedium      ? sort_by<kMedium, Descending, T>
                                            : sort_by<Method::kBytes, Descending, T>;
  run(out_values, out_indices, values, indices, n, work);
}

}  // namespace tl
