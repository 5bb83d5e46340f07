// A product of long rows with very few columns, as in a linear layer at decode time. With columns in the
// lanes, an instruction consumes four bytes of a row, which is slower than memory delivers them. So here the
// lanes run along the depth, and are folded at the end.
#pragma once

#include "product_rows.h"
#include "reduce.h"

namespace tl::detail {

// A tile has this many rows and columns, so that its sums fold into one register of 16 lanes.
inline constexpr int kThinSide = 4;
// The shortest rows that repay the folding, and how far ahead prefetches run.
inline constexpr index kThinBytes = 1024;

template <class T>
inline constexpr bool kHasThin = is<T, bf16> || is<T, i8>;

template <class T>
TL_INLINE bool is_thin(index n, index depth) {
  return 0 < n && n <= kThinSide && depth * size_of<T> >= kThinBytes;
}

// Packs load(j, k, count), which returns the register of column j's `count` elements from k on. The columns'
// registers for one step are adjacent.
template <class T, class Load>
TL_INLINE void pack_thin(Groups<T>* packed, index n, index depth, Load&& load) {
  constexpr index kStep = target::kVectorBytes / size_of<T>;
  TL_ROLLED for (index j = 0; j < kThinSide; ++j) {
    Groups<T>* out = packed + j;
    Groups<T> excess{};
    TL_ROLLED for (index k = 0; k < depth; k += kStep, out += kThinSide) {
      *out = j < n ? load(j, k, min(kStep, depth - k)) : Groups<T>{};
      if constexpr (kCorrected<T>) excess = target::dot<T>(excess, broadcast<Groups<T>>(kByteSigns), *out);
    }
    if constexpr (kCorrected<T>) *out = as<i32>(-as<u32>(excess));
  }
}

// Writes a tile's sums to `out`, row by row. As many rows again follow, to be multiplied next.
template <class T, class U>
TL_OUTLINE void multiply_thin(U* out, const T* const* rows, index depth, const Groups<T>* columns) {
  constexpr int N = kLanes<T>;
  static_assert(N == kThinSide * kThinSide);
  const index bytes = depth * size_of<T>;
  Vec<U, N> sums[N];
  TL_UNROLL for (int s = 0; s < N; ++s) {
    if constexpr (kCorrected<T>) {
      sums[s].raw = columns[ceil_div(bytes, target::kVectorBytes) * kThinSide + s % kThinSide];
    } else {
      sums[s] = identity<Sum, U, N>();
    }
  }
  TL_ROLLED for (index at = 0; at < bytes; at += target::kVectorBytes, columns += kThinSide) {
    prefetch_rows<kThinSide>(rows, rows + kThinSide, at + kThinBytes, bytes);
    TL_UNROLL for (int r = 0; r < kThinSide; ++r) {
      Groups<T> a = target::load_bytes(advanced(rows[r], at), bytes - at);
      if constexpr (kCorrected<T>) a ^= kByteSigns;
      TL_UNROLL for (int c = 0; c < kThinSide; ++c) {
        auto& sum = sums[r * kThinSide + c].raw;
        sum = target::dot<T>(sum, a, columns[c]);
      }
    }
  }
  store(out, fold_square<Sum, 1>(sums), Full<N>{});
}

}  // namespace tl::detail
