// Stable sort. Each item becomes an integer: its key alone if equal keys cannot be told apart, and otherwise
// its key above its position, which no other equals.
#pragma once

#include "shapes.h"
#include "sort_keys.h"

namespace tl {

// Which results of a sort are read. The other may hold anything.
enum class Wanted { kValues, kIndices, kBoth };

namespace detail {

template <class T>
struct SortedRow {
  T* out_values;
  i32* out_indices;
  const T* values;
  const i32* indices;
  index n;
  Wanted wanted;
};

// Gives false, having written nothing but `keys`, if an item is absent, -0 or NaN.
template <bool Descending, class T>
TL_INLINE bool take_plain_keys(Key<T>* keys, const SortedRow<T>& row) {
  constexpr int N = kLanes<T>;
  u32 odd = 0;
  for_vectors<N>(row.n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    const auto items = target::load(row.values + i, lanes);
    const auto own = order_keys<Descending>(items);
    store(keys + i, Vec<Key<T>, N>{own}, lanes);
    odd |= present_bits(target::load(row.indices + i, lanes), lanes) ^ ((1U << lanes.count) - 1);
    if constexpr (is_float<T>) {
      odd |= target::equal_bits(as_signed(items), broadcast<Register<Key<T>>>(lowest<Key<T>>)) |
             target::equal_bits(own, broadcast<Register<Key<T>>>(highest<Key<T>>));
    }
  });
  return odd == 0;
}

template <bool Descending, class T>
TL_INLINE void restore_values(T* values, index n) {
  using K = Key<T>;
  K* keys = reinterpret_cast<K*>(values);
  for_vectors<kLanes<T>>(n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
    auto v = load(keys + i, lanes);
    if constexpr (is_float<T>) {
      v.raw = (v.raw < 0 ? -v.raw : v.raw) | ((Descending ? v.raw > 0 : v.raw < 0) & lowest<K>);
    } else if constexpr (Descending) {
      v.raw = ~v.raw;
    }
    store(keys + i, v, lanes);
  });
}

// Sorts the positions of the items that are present, which it leaves in the low bits of `sorted`.
template <bool Descending, class T>
class PositionSorter {
 public:
  TL_INLINE PositionSorter(const SortedRow<T>& row, void* work)
      : row_(row),
        keys_(carve<i64>(work, row.n)),
        spare_(carve<i64>(work, row.n)),
        sorted_(carve<i64>(work, row.n)),
        bits_(64 - __builtin_clzll(row.n | 1)) {}

  TL_INLINE bool run(Helpers helpers) {
    if constexpr (sizeof(T) == 8) measure_range();
    Raw<i32, N> moved{};
    for_vectors<N>(row_.n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
      const auto positions = iota(i, 1, lanes).raw;
      const auto given = target::load(row_.indices + i, lanes);
      const u32 present = present_bits(given, lanes);
      moved |= fill_dead(given ^ iota32(i, 1, lanes).raw, 0, lanes);
      count_ += target::compress(keys_ + count_, as<i64>(keys_at(i, lanes) >> dropped_ << bits_) | positions,
                                 present);
    });
    are_positions_ = target::equal_bits(moved, Raw<i32, N>{}) == (1U << N) - 1;
    if (!sort_keys(sorted_, keys_, spare_, count_, helpers)) return false;
    if (dropped_ > 0) break_ties();
    fill_absent(row_.out_values, row_.out_indices, count_, row_.n);
    if (helpers.runtime == nullptr) return write(0, count_), true;
    constexpr index kChunk = 1 << 13;
    return helpers.run(ceil_div(count_, kChunk), 4 * count_,
                       [&](index c) { write(c * kChunk, min((c + 1) * kChunk, count_)); });
  }

 private:
  static constexpr int N = kLanes<i64>;

  // Counted from the least.
  template <class Lanes>
  [[nodiscard]] TL_INLINE Raw<u64, N> keys_at(index i, Lanes lanes) const {
    return as<u64>(cast<i64>(order_keys<Descending>(target::load(row_.values + i, lanes)))) - u64(least_);
  }

  // A wide key gives up its lowest bits, if its range leaves no room for the position.
  TL_INLINE void measure_range() {
    auto low = broadcast<Register<i64>>(highest<i64>);
    auto high = broadcast<Register<i64>>(lowest<i64>);
    for_vectors<N>(row_.n, [&](index i, auto lanes) TL_INLINE_LAMBDA {
      const auto keys = order_keys<Descending>(target::load(row_.values + i, lanes));
      const auto own = fill_dead(keys, keys[0], lanes);
      low = own < low ? own : low;
      high = own > high ? own : high;
    });
    least_ = reduce_lanes<Min>(Vec<i64, N>{low}).raw[0];
    const u64 range = u64(reduce_lanes<Max>(Vec<i64, N>{high}).raw[0]) - u64(least_);
    dropped_ = int(max(bits_ + 1 - __builtin_clzll(range | 1), 0));
  }

  // Sorts each run of equal high bits again, by the bits that were dropped.
  TL_INLINE void break_ties() {
    for (index first = 0, last = 1; first < count_; first = last++) {
      while (last < count_ && sorted_[last] >> bits_ == sorted_[first] >> bits_) ++last;
      if (last - first == 1) continue;
      TL_ROLLED for (index i = first; i < last; ++i) {
        const u64 low_bits = keys_at(position(i), Part<N>{1})[0] & ((u64{1} << dropped_) - 1);
        keys_[i] = i64(low_bits << bits_) | position(i);
      }
      sort_keys(sorted_ + first, keys_ + first, spare_ + first, last - first, {});
    }
  }

  [[nodiscard]] TL_INLINE index position(index rank) const { return sorted_[rank] & ((i64{1} << bits_) - 1); }

  TL_INLINE void write(index first, index last) const {
    const auto [out_values, out_indices, values, indices, n, wanted] = row_;
    const i64* sorted = sorted_;
    const i64 mask = (i64{1} << bits_) - 1;
    if (wanted != Wanted::kIndices) {
      TL_ROLLED for (index rank = first; rank < last; ++rank) out_values[rank] = values[sorted[rank] & mask];
    }
    if (are_positions_) {
      TL_ROLLED for (index rank = first; rank < last; ++rank) out_indices[rank] = i32(sorted[rank] & mask);
    } else {
      TL_ROLLED for (index rank = first; rank < last; ++rank) out_indices[rank] =
          indices[sorted[rank] & mask];
    }
  }

  const SortedRow<T>& row_;
  i64* keys_;
  i64* spare_;
  i64* sorted_;
  int bits_;  // of a position
  i64 least_ = lowest<Key<T>>;
  int dropped_ = 0;
  index count_ = 0;
  bool are_positions_ = false;  // each item's index is its position
};

}  // namespace detail

// The helpers for a sort in one of a launch's `tasks`, if it is long and those leave workers idle.
TL_INLINE Helpers helpers_for(Runtime* runtime, index stage, index tasks, index n) {
  return {n >= shapes::kLongSort && 2 * tasks <= runtime->workers ? runtime : nullptr, stage};
}

// Absent items come last. The outputs do not overlap the inputs. `work` is aligned to 64 bytes and has 24 *
// (n + 64) of them. False if the call has stopped.
template <bool Descending, class T>
TL_OUTLINE bool sort(T* out_values, i32* out_indices, const T* values, const i32* indices, index n,
                     void* work, Wanted wanted, Helpers helpers) {
  using namespace detail;
  const SortedRow<T> row{out_values, out_indices, values, indices, n, wanted};
  auto* keys = static_cast<Key<T>*>(work);
  if (wanted != Wanted::kValues || !take_plain_keys<Descending>(keys, row))
    return PositionSorter<Descending, T>(row, work).run(helpers);
  if (!sort_keys(reinterpret_cast<Key<T>*>(out_values), keys, keys + n, n, helpers)) return false;
  restore_values<Descending>(out_values, n);
  return true;
}

}  // namespace tl
