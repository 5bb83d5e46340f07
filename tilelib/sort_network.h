// A bitonic sorting network on integers. They stand in columns, one for each lane, so that nearly all
// comparisons are between whole registers.
#pragma once

#include "target.h"

namespace tl::detail {

// The most stages that are applied in one pass over memory, and the fewest rows, which one step then holds.
inline constexpr int kStagesInPass = 3;
inline constexpr index kFewestNetworkRows = 1 << kStagesInPass;

// Compares the rows that lie `distance` apart, and then at each of its doublings, longest first. Rows whose
// number has the bit `descending` are put in the opposite order.
template <int Stages, class V>
TL_OUTLINE void compare_rows(V* rows, index count, index distance, index descending) {
  constexpr int kHeld = 1 << Stages;
  const index span = (kHeld - 1) * distance;
  TL_ROLLED for (index i = 0; i < count; i = ((i | span) + 1) & ~span) {
    V* first = rows + (i & descending ? i + span : i);
    const index step = i & descending ? -distance : distance;
    V held[kHeld];
    TL_UNROLL for (int r = 0; r < kHeld; ++r) held[r] = first[r * step];
    TL_UNROLL for (int comparison = 0; comparison < Stages * kHeld / 2; ++comparison) {
      const int apart = kHeld / 2 >> comparison / (kHeld / 2);
      const int pair = comparison % (kHeld / 2);
      const int r = pair + (pair & -apart);
      const V a = held[r];
      const V b = held[r + apart];
      held[r] = a < b ? a : b;
      held[r + apart] = a < b ? b : a;
    }
    TL_UNROLL for (int r = 0; r < kHeld; ++r) first[r * step] = held[r];
  }
}

// Sorts the bitonic runs of `length` rows. The last pass may repeat stages, which changes nothing.
template <class V>
TL_OUTLINE void merge_runs(V* rows, index count, index length, index descending) {
  do {
    length = max(1, length >> kStagesInPass);
    compare_rows<kStagesInPass>(rows, count, length, descending);
  } while (length > 1);
}

template <int Distance>
constexpr int partner(int lane) {
  return lane ^ Distance;
}

template <int Distance, class V>
TL_INLINE V compare_lanes(V v) {
  const V other = shuffle<partner<Distance>>(v, v);
  v = (lane_numbers<V>() & Distance) != 0 ? (v < other ? other : v) : (v < other ? v : other);
  if constexpr (Distance > 1) v = compare_lanes<Distance / 2>(v);
  return v;
}

// Merges runs of `Columns` columns in pairs, until one is left. Every other run has to descend, which it does
// by ascending while it is complemented.
template <int Columns, class V>
TL_INLINE void merge_columns(V* rows, index count) {
  const V lanes = lane_numbers<V>();
  const V changes = ((lanes & Columns) != 0) ^ ((lanes & 2 * Columns) != 0);
  TL_ROLLED for (index i = 0; i < count; ++i) rows[i] = compare_lanes<Columns>(rows[i] ^ changes);
  merge_runs(rows, count, count, 0);
  if constexpr (2 * Columns < width_of<V>) merge_columns<2 * Columns>(rows, count);
}

// Afterwards the integers ascend down the first column, then down the second, and so on. `count` is a power
// of two.
template <class V>
TL_INLINE void sort_columns(V* rows, index count) {
  TL_ROLLED for (index i = 0; i < count; ++i) rows[i] ^= (lane_numbers<V>() & 1) != 0;
  compare_rows<1>(rows, count, 1, 2);
  compare_rows<2>(rows, count, 1, 4);
  TL_ROLLED for (index length = kFewestNetworkRows; length <= count; length *= 2) {
    merge_runs(rows, count, length, length);
  }
  merge_columns<1>(rows, count);
}

}  // namespace tl::detail
