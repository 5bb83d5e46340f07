// The inner loop of a matmul: a few rows against a panel of packed columns, with every sum in a register.
#pragma once

#include "product_rows.h"
#include "widen.h"

namespace tl {

// For rows whose items lie at uneven distances, as a window's do: the byte at which each group starts.
template <index Groups>
struct Offsets {
  template <class OffsetOf>
  constexpr explicit Offsets(OffsetOf offset_of) {
    for (index g = 0; g < Groups; ++g) bytes[g] = i32(offset_of(g));
  }

  i32 bytes[Groups] = {};
};

}  // namespace tl

namespace tl::detail {

inline constexpr index kMostRows = 16;
inline constexpr index kMostRowsAhead = 32;

// A float32 sum's error grows with the steps that it takes in a row, so after this many it is set aside in
// memory, and the registers start again from zero.
inline constexpr index kLongestChain = 512;

// The steps between two turns of a fetcher: few enough that its prefetches do not overflow the queue.
inline constexpr index kStretch = 32;

// Prefetches run some kilobytes ahead of a tile. In long rows that is `kLead` bytes further along each, and
// at their ends, the start of the next tile's.
inline constexpr index kLead = 4 * kCacheLine;

template <class T>
TL_INLINE bool has_short_rows(index depth) {
  return depth * size_of<T> <= 2 * kLead;
}
template <class T, int Rows>
TL_INLINE index rows_ahead(index depth) {
  return has_short_rows<T>(depth) ? kMostRowsAhead : Rows;
}

// The lane that holds `count` elements from p, and zeros.
template <class T>
TL_INLINE SignedLike<T> read_group(const T* p, index count) {
  constexpr int G = kGroup<T>;
  UnsignedLike<T> bits = 0;
  if (count == G) {
    __builtin_memcpy(&bits, p, sizeof bits);
  } else if constexpr (G > 1) {
    TL_UNROLL for (int g = 0; g < G - 1; ++g) {
      if (g == 0 || g < count) bits |= u32{__builtin_bit_cast(Choose<G == 2, u16, u8>, p[g])} << 32 / G * g;
    }
  }
  return SignedLike<T>(bits);
}

// A `Panel` acts as a pointer to the packed columns.
template <class T, int Rows, int Vectors, class Panel>
struct RegisterTile {
  static_assert(Rows <= kMostRows);
  static constexpr int G = kGroup<T>;
  static constexpr index kGroupBytes = G * size_of<T>;
  using Sums = Register<Accumulator<T>>;

  Sums sums[Rows][Vectors];

  // A step of a dozen multiplications is short enough for the loop's own instructions to count.
  static constexpr int kUnroll = target::kVectorBytes == 32 && Vectors > 1 ? 4 : 1;

  // With one vector, a broadcast is used once, and is better as an operand of that instruction.
  static constexpr bool kFoldsBroadcast = Vectors == 1 && is<T, bf16>;

  // GCC would keep a constant of the epilogue in the spare register, and then spill sums.
  static constexpr bool kSparesOneRegister = is<T, f32> && (Rows + 1) * Vectors + 2 == target::kRegisters;

  // Adds the group that starts `at` bytes into each row, of which `count` elements exist.
  TL_INLINE void add_group(const T* const* rows, index at, index count, Panel panel) {
    Groups<T> columns[Vectors];
    TL_UNROLL for (int v = 0; v < Vectors; ++v) columns[v] = panel[v];
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      target::keep_order();
      const T* p = advanced(rows[r], at);
      if constexpr (kFoldsBroadcast) {
        if (count == G) {
          sums[r][0] = target::dot_broadcast(sums[r][0], p, columns[0]);
          continue;
        }
      }
      Groups<T> a = broadcast<Groups<T>>(read_group(p, count));
      if constexpr (kCorrected<T>) a ^= kByteSigns;
      if constexpr (kSparesOneRegister) {
        if (r == Rows - 1) target::claim_register(a, columns[0], columns[Vectors - 1]);
      }
      TL_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = multiply_add<T>(sums[r][v], a, columns[v]);
    }
  }

  // These two move `at` and `panel` on.
  template <class Step>
  TL_INLINE void add_unrolled(const T* const* rows, index& at, Step step, Panel& panel) {
    const index first = is<Step, Fixed<1>> ? at : opaque(at * step);
    TL_UNROLL for (int u = 0; u < kUnroll; ++u) {
      add_group(rows, first + u * kGroupBytes * step, G, panel + u * Vectors);
    }
    at = opaque(at + kUnroll * kGroupBytes);
    panel += kUnroll * Vectors;
  }
  template <bool IsMultiple, class Step>
  TL_INLINE void add_groups(const T* const* rows, index& at, index end, Step step, Panel& panel) {
    TL_ROLLED while (at + kUnroll * kGroupBytes <= end) add_unrolled(rows, at, step, panel);
    if constexpr (kUnroll > 1 && !IsMultiple) {
      TL_ROLLED for (; at < end; at = opaque(at + kGroupBytes), panel += Vectors) {
        add_group(rows, at * step, G, panel);
      }
    }
  }

  template <bool IsMultiple>
  TL_INLINE void add_listed(const T* const* rows, index& at, index end, const i32* offsets, Panel& panel) {
    const auto add = [&](index count) TL_INLINE_LAMBDA {
      const i32* next = advanced(offsets, index(u64(at) / (kGroupBytes / sizeof(i32))));
      TL_UNROLL for (int u = 0; u < count; ++u) add_group(rows, next[u], G, panel + u * Vectors);
      at = opaque(at + count * kGroupBytes);
      panel += count * Vectors;
    };
    TL_ROLLED while (at + kUnroll * kGroupBytes <= end) add(kUnroll);
    if constexpr (kUnroll > 1 && !IsMultiple) {
      TL_ROLLED while (at < end) add(1);
    }
  }

  // Adds the groups up to `stop` bytes into rows of `whole`. For each cache line that it reads, it prefetches
  // one; or else it keeps the fetcher of near rows going.
  template <class Depth, class Step, class RowAt>
  TL_INLINE void add_stretch(const T* const* rows, const T* const* addresses, index& at, index stop,
                             Depth depth, Step step, Panel& panel, RowAt& source) {
    const T* const* ahead = addresses + rows_ahead<T, Rows>(depth);
    constexpr index kLine = kCacheLine / size_of<T>;
    const index whole = depth / G * kGroupBytes;
    if constexpr (is<Step, const i32*>) {
      add_listed<is_multiple<Depth, kUnroll * G>>(rows, at, stop, step, panel);
    } else if constexpr (kAreNear<RowAt>) {
      source.next.advance((stop - at) * Rows * Vectors);
      add_groups<is_multiple<Depth, kUnroll * G>>(rows, at, stop, step, panel);
    } else if constexpr (is<Step, Fixed<1>>) {
      const index lead = has_short_rows<T>(depth) ? whole : kLead;
      TL_ROLLED while (at < stop) {
        prefetch_rows<Rows>(addresses, ahead, at + lead, whole);
        if constexpr (is_multiple<Depth, kLine>) {
          do {
            add_unrolled(rows, at, step, panel);
          } while ((at & (kCacheLine - 1)) != 0);
        } else {
          add_groups<false>(rows, at, min(at + kCacheLine, stop), step, panel);
        }
      }
    } else if constexpr (kUnroll > 1) {
      add_groups<is_multiple<Depth, kUnroll * G>>(rows, at, stop, step, panel);
    } else {
      // Such rows are usually side by side, in one cache line for each k.
      TL_ROLLED for (; at < stop; at += kGroupBytes, panel += Vectors) {
        __builtin_prefetch(advanced(ahead[Rows - 1], at * step), 0, 2);
        add_group(rows, opaque(at * step), G, panel);
      }
    }
  }

  // Calls pause() before each of several stretches, unless it is null.
  template <class Depth, class Step, class RowAt, class Pause>
  TL_INLINE void add_chain(const T* const* rows, const T* const* addresses, index& at, index stop,
                           Depth depth, Step step, Panel& panel, RowAt& source, Pause& pause) {
    constexpr bool kPauses = !is<Pause, decltype(nullptr)>;
    if constexpr ((kAreNear<RowAt> || kPauses) && may_reach<Depth, (kStretch + 1) * G>) {
      TL_ROLLED while (at < stop) {
        if constexpr (kPauses) pause();
        add_stretch(rows, addresses, at, min(at + kStretch * kGroupBytes, stop), depth, step, panel, source);
      }
    } else {
      add_stretch(rows, addresses, at, stop, depth, step, panel, source);
    }
  }

  template <class Visit>
  TL_INLINE void for_each_register(Visit&& visit) {
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      TL_UNROLL for (int v = 0; v < Vectors; ++v) visit(sums[r][v], r * Vectors + v);
    }
  }

  template <class Depth, class Step, class RowAt, class Pause>
  TL_INLINE void multiply(const T* const* addresses, Depth depth, Step step, Panel panel, RowAt& source,
                          Pause pause) {
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      TL_UNROLL for (int v = 0; v < Vectors; ++v) {
        if constexpr (kCorrected<T>) {
          sums[r][v] = panel[ceil_div(depth, G) * Vectors + v];
        } else {
          sums[r][v] = Sums{};
        }
      }
    }
    const T* rows[Rows];
    TL_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = addresses[r];
    const index whole = depth / G * kGroupBytes;
    // In bytes. If GCC knows that the loop runs, it keeps a second copy of the sums for what follows.
    index at = opaque(index{0});
    if constexpr (is<Accumulator<T>, f32> && may_reach<Depth, (kLongestChain + 1) * G>) {
      constexpr index kChainBytes = kLongestChain * kGroupBytes;
      Sums room[Rows * Vectors];
      if (whole > kChainBytes) {
        for_each_register([earlier = opaque(+room)](Sums&, int i) TL_INLINE_LAMBDA { earlier[i] = Sums{}; });
      }
      TL_ROLLED while (true) {
        add_chain(rows, addresses, at, min(at + kChainBytes, whole), depth, step, panel, source, pause);
        if (at >= whole) break;
        for_each_register([earlier = opaque(+room)](Sums& sum, int i) TL_INLINE_LAMBDA {
          earlier[i] += sum;
          sum = Sums{};
        });
      }
      if (whole > kChainBytes) {
        for_each_register([earlier = opaque(+room)](Sums& sum, int i)
                              TL_INLINE_LAMBDA { sum += earlier[i]; });
      }
    } else {
      add_chain(rows, addresses, at, whole, depth, step, panel, source, pause);
    }
    if constexpr (!is_multiple<Depth, G>) {
      if (depth % G != 0) add_group(rows, whole, depth % G, panel);
    }
  }
};

// Calls visit(r, v, sums) for the first `live` rows of a tile.
template <bool InRegisters, class T, int Rows, int Vectors, class Panel, class Visit>
TL_INLINE void for_each_sum(const RegisterTile<T, Rows, Vectors, Panel>& tile, index live, Visit&& visit) {
  using Result = Vec<Accumulator<T>, kLanes<T>>;
  if constexpr (InRegisters) {
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      if (r > 0 && r >= live) break;
      TL_UNROLL for (int v = 0; v < Vectors; ++v) visit(r, v, Result{tile.sums[r][v]});
    }
  } else {
    Result spilled[Rows][Vectors];
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      TL_UNROLL for (int v = 0; v < Vectors; ++v) spilled[r][v].raw = tile.sums[r][v];
    }
    TL_ROLLED for (index r = 0; r < live; ++r) {
      TL_ROLLED for (index v = 0; v < Vectors; ++v) visit(r, v, spilled[r][v]);
    }
  }
}

}  // namespace tl::detail
