// The product of int8 rows with decoded weights whose codes are integers. Each block's sum is exact, and is
// scaled once. One row takes the codes as they are decoded; more take them from a Panel.
#pragma once

#include "decode.h"

namespace tl {
namespace detail {

// How the target multiplies a format's codes, which count from its least value.
template <class Format>
struct CodeDot {
  static constexpr i32 kSpan = Format::kHigh - Format::kLow;
  static constexpr bool kBytes = target::kHasByteDot;
  // Pairs of products are added in 16 bits, for as many steps as cannot overflow.
  static constexpr bool kPairs = !kBytes && target::kHasPairDot && kSpan <= 128;
  static constexpr index kRun = min(kSpan <= 16   ? 8
                                    : kSpan <= 32 ? 4
                                    : kSpan <= 64 ? 2
                                                  : 1,
                                    Format::kBlock / 4);
  // Or else both sides are widened to 16 bits, as their even bytes and their odd ones.
  static constexpr int kParts = kBytes || kPairs ? 1 : 2;
  static constexpr bool kIsSigned = kBytes && !target::kDotIsUnsigned && kSpan > 127;
  static constexpr i32 kZero = Format::kLow + (kIsSigned ? 128 : 0);  // what a code of 0 stands for

  Register<i32> total;
  Register<i32> pairs;

  TL_INLINE static Register<i32> part(Words codes, int which) {
    return as<i32>(kParts == 1 ? codes : which == 0 ? codes & 0x00ff00ff : as<u32>(as<u16>(codes) >> 8));
  }

  TL_INLINE void add(index step, Register<i32> codes, Register<i32> x) {
    if constexpr (kBytes) {
      total = target::dot<Choose<kBytes, i8, Format>>(total, codes, x);
    } else if constexpr (kPairs) {
      const auto products = target::multiply_pairs(Choose<kPairs, Register<i32>, Format>(codes), x);
      pairs = step % kRun == 0 ? products : as<i32>(as<u16>(pairs) + as<u16>(products));
      target::keep_in_register(pairs);
      if ((step + 1) % kRun == 0)
        total = target::dot<i16>(total, pairs, broadcast<Register<i32>>(0x00010001));
    } else {
      total = target::dot<i16>(total, codes, x);
    }
  }
};

// From a code to what CodeDot takes.
template <class Format>
class Recoder {
  static constexpr bool kIsMapped = is<typename Format::Code, Mapped>;
  static constexpr int kTables = kIsMapped ? ceil_div(1 << Format::kBits, 16) : 1;
  using Bytes = Raw<u8, target::kVectorBytes>;

 public:
  TL_INLINE explicit Recoder([[maybe_unused]] const Stream* streams) {
    if constexpr (kIsMapped) {
      u8 values[kTables * 16] = {};
      TL_ROLLED for (index c = 0; c < 1 << Format::kBits; ++c) {
        values[c] = u8(i32(Format::value(streams, c)) - CodeDot<Format>::kZero);
      }
      TL_ROLLED for (index at = 0; at < kTables * target::kVectorBytes; at += 16) {
        __builtin_memcpy(reinterpret_cast<char*>(tables_) + at, values + at / target::kVectorBytes * 16, 16);
      }
    }
  }

  TL_INLINE Words operator()(Words codes) const {
    if constexpr (!kIsMapped) {
      return CodeDot<Format>::kIsSigned ? codes ^ u32(kByteSigns) : codes;
    } else if constexpr (kTables == 1) {
      return target::shuffle_bytes(tables_[0], codes);
    } else {
      Bytes found{};
      TL_ROLLED for (int t = 0; t < kTables; ++t) {
        const auto is_here = as<u8>(codes & 0xf0f0f0f0) == u8(16 * t);
        found = is_here ? as<u8>(target::shuffle_bytes(tables_[t], codes & 0x0f0f0f0f)) : found;
      }
      return as<u32>(found);
    }
  }

 private:
  Words tables_[kTables];
};

template <int First>
constexpr int every_other(int lane) {
  return 2 * lane + First;
}

// A chunk of one row, in the order of the codes.
template <class Format>
struct PackedRow {
  i32 items[CodeDot<Format>::kParts][Chunks<Format>::kDepth / 4];
  f32 scales[Chunks<Format>::kBlocks];
  i32 starts[Chunks<Format>::kBlocks];  // what each block's sums start from
  f32 sums[Chunks<Format>::kBlocks];    // of each block, scaled

  // Packs `Vectors` registers from `at` on, and gives the sums of each run of as many lanes.
  template <int Vectors>
  TL_INLINE Register<i32> pack_items(const i8* row, index at, index count) {
    constexpr index kBytes = target::kVectorBytes;
    if constexpr (Vectors > 1) {
      const auto a = pack_items<Vectors / 2>(row, at, count);
      const auto b = pack_items<Vectors / 2>(row, at + Vectors / 2 * kBytes, count);
      return shuffle<every_other<0>>(a, b) + shuffle<every_other<1>>(a, b);
    } else {
      const Words order = as<u32>(target::load_bytes(Format::kOrder + at % sizeof Format::kOrder, kBytes));
      const auto bytes = at + kBytes <= count ? target::load_bytes(row + at, kBytes)
                                              : target::load_bytes(row + at, max(count - at, 0));
      const Words ordered = target::shuffle_bytes(as<u32>(bytes), order);
      const auto even = as<i16>(as<u16>(ordered) << 8) >> 8;
      const auto odd = as<i16>(ordered) >> 8;
      if constexpr (CodeDot<Format>::kParts == 1) {
        __builtin_memcpy(items[0] + at / 4, &ordered, kBytes);
      } else {
        __builtin_memcpy(items[0] + at / 4, &even, kBytes);
        __builtin_memcpy(items[1] + at / 4, &odd, kBytes);
      }
      return target::dot<i16>(Register<i32>{}, as<i32>(even + odd), broadcast<Register<i32>>(0x00010001));
    }
  }

  [[gnu::noinline]] void pack(const i8* row, const f32* row_scales, index count) {
    constexpr int L = kRowsInLanes;
    const index blocks = count / Format::kBlock;
    TL_ROLLED for (index b = 0; b < blocks; b += L) {
      const auto total = pack_items<Chunks<Format>::kSteps>(row, b * Format::kBlock, count);
      const Floats scale = load(row_scales + b, Part<L>{min(L, blocks - b)});
      store(scales + b, scale, Full<L>{});
      store(starts + b, Vec<i32, L>{total * CodeDot<Format>::kZero}, Full<L>{});
      if constexpr (Format::kHasOffsets) store(sums + b, Floats{cast<f32>(total) * scale.raw}, Full<L>{});
    }
  }

  TL_INLINE Register<i32> item(int part, index at) const { return broadcast<Register<i32>>(items[part][at]); }

  TL_INLINE Register<f32> add_block(Register<f32> sum, index b, Register<i32> total, Register<f32> scale,
                                    Register<f32> offset) const {
    if constexpr (Format::kHasOffsets)
      sum = target::add_product(sum, offset, broadcast<Register<f32>>(sums[b]));
    return target::add_product(sum, cast<f32>(total), scale * scales[b]);
  }
};

// What `decode` multiplies one row through.
template <class Format>
struct RowMultiplier {
  using Dot = CodeDot<Format>;
  static constexpr index kDepth = Chunks<Format>::kDepth;

  // A copy would keep all of this in memory, since its tables are indexed at run time.
  const Recoder<Format>& recode;
  const PackedRow<Format>* chunks = nullptr;
  Register<f32> sum = {};
  Lookahead<Format> ahead = {};
  const PackedRow<Format>* row = nullptr;
  index first = 0;  // of the period's blocks, in its chunk
  index live = 0;   // how many of them exist
  index done = 0;
  index step = 0;
  Dot dot = {};

  TL_INLINE void begin(index at, index count) {
    row = chunks + u64(at) / kDepth;
    first = u64(at) % kDepth / Format::kBlock;
    live = (count - at) / Format::kBlock;
    done = step = 0;
  }
  TL_INLINE void codes(Words v) {
    if (step == 0) dot.total = broadcast<Register<i32>>(Dot::kZero == 0 ? 0 : (row->starts + first)[done]);
    const Words recoded = recode(v);
    TL_UNROLL for (int part = 0; part < Dot::kParts; ++part) {
      const i32* x =
          row->items[part] + first * Chunks<Format>::kSteps + (done * Chunks<Format>::kSteps + step);
      if constexpr (Dot::kBytes) {
        dot.total = target::dot_broadcast(
            dot.total, reinterpret_cast<const Choose<Dot::kBytes, i8, Format>*>(x), recoded);
        target::finish(dot.total);
      } else {
        dot.add(step, Dot::part(recoded, part), broadcast<Register<i32>>(*x));
      }
    }
    ++step;
  }
  TL_INLINE void block(Floats scale, Floats offset = Floats{}) {
    if (done * Format::kBlock < Chunks<Format>::kTurn || done < live)
      sum = row->add_block(sum, first + done, dot.total, scale.raw, offset.raw);
    ahead.far = target::tied(ahead.far, dot.total);
    if constexpr (Dot::kBytes) target::finish(sum);
    ahead.after_block();
    ++done;
    step = 0;
  }
};

// Adds the products of `Rows` rows with a chunk to their `sums`.
template <int Rows, class Format>
TL_OUTLINE void multiply_codes(Register<f32> (*sums)[shapes::kDecodedVectors], const PackedRow<Format>* rows,
                               const Panel<Format>* panels, index blocks) {
  using Dot = CodeDot<Format>;
  constexpr int V = shapes::kDecodedVectors;
  constexpr index kSteps = Chunks<Format>::kSteps;
  constexpr bool kHasRoom = target::kRegisters >= 32 && Dot::kBytes;
  Register<f32> held[Rows][V];
  const auto each = [&](auto&& visit) TL_INLINE_LAMBDA {
    TL_UNROLL for (int r = 0; r < Rows; ++r) { TL_UNROLL for (int v = 0; v < V; ++v) visit(r, v); }
  };
  if constexpr (kHasRoom) each([&](int r, int v) TL_INLINE_LAMBDA { held[r][v] = sums[r][v]; });
  TL_ROLLED for (index b = 0; b < blocks; ++b) {
    Dot dots[Rows][V];
    each([&](int r, int v) TL_INLINE_LAMBDA {
      dots[r][v].total = broadcast<Register<i32>>(Dot::kZero == 0 || Dot::kPairs ? 0 : rows[r].starts[b]);
    });
    TL_UNROLL for (index at = 0; at < kSteps * Dot::kParts; ++at) {
      const index step = at / Dot::kParts;
      Register<i32> codes[V];
      TL_UNROLL for (int v = 0; v < V; ++v) {
        codes[v] = Dot::part(panels[v].blocks[b].codes[step], at % Dot::kParts);
      }
      TL_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto x = rows[r].item(at % Dot::kParts, b * kSteps + step);
        TL_UNROLL for (int v = 0; v < V; ++v) {
          if (Dot::kPairs && Dot::kZero != 0 && step + 1 == Dot::kRun)
            dots[r][v].total = broadcast<Register<i32>>(rows[r].starts[b]);
          dots[r][v].add(step, codes[v], x);
        }
      }
    }
    each([&](int r, int v) TL_INLINE_LAMBDA {
      const auto& factors = panels[v].blocks[b].factors;
      auto& sum = kHasRoom ? held[r][v] : sums[r][v];
      sum = rows[r].add_block(sum, b, dots[r][v].total, factors[0], factors[Format::kHasOffsets]);
    });
  }
  if constexpr (kHasRoom) each([&](int r, int v) TL_INLINE_LAMBDA { sums[r][v] = held[r][v]; });
}

template <class Format>
TL_OUTLINE void multiply_one_row(f32* out, index n, index depth, const PackedRow<Format>* row,
                                 const Stream* streams, char* work) {
  constexpr index kDepth = shapes::kChunksOfOneRow * Chunks<Format>::kDepth;
  static_assert(sizeof(Stage<Format, kDepth>) <= Format::kRoom);
  auto& stage = *reinterpret_cast<Stage<Format, kDepth>*>(work);
  const Recoder<Format> recode(streams);
  RowMultiplier<Format> multiplier{recode};
  TL_ROLLED for (index j = 0; j < n; j += kRowsInLanes) {
    stage.select(streams, j, depth, 1);
    multiplier.sum = Register<f32>{};
    TL_ROLLED for (index k = 0; k < depth; k += kDepth) {
      multiplier.chunks = row + k / Chunks<Format>::kDepth;
      stage.decode(streams, k, min(kDepth, depth - k), multiplier);
    }
    store(out + j, Floats{multiplier.sum}, Part<kRowsInLanes>{min(kRowsInLanes, n - j)});
  }
}

}  // namespace detail

// A DecodedProduct<i8>.
template <class Format>
void decoded_integers(f32* out, index stride, index m, index n, index depth, const i8* const* rows,
                      const f32* scales, index scale_stride, const Stream* streams, char* work) {
  using namespace detail;
  constexpr int V = shapes::kDecodedVectors;
  constexpr int kRows = shapes::decoded_rows(target::kRegisters);
  constexpr index kDepth = Chunks<Format>::kDepth;
  static_assert(sizeof(Panels<Format, V>) <= Format::kRoom);
  static_assert(sizeof(PackedRow<Format>) <= shapes::kDecodedItemBytes * kDepth);
  auto& panels = *reinterpret_cast<Panels<Format, V>*>(work);
  auto* sums = reinterpret_cast<Register<f32>(*)[V]>(work + Format::kRoom);
  auto* packed = reinterpret_cast<PackedRow<Format>*>(sums + m);
  TL_ROLLED for (index i = 0; i < m; ++i) {
    TL_ROLLED for (index k = 0; k < depth; k += kDepth) {
      packed[k / kDepth * m + i].pack(rows[i] + k, scales + i * scale_stride + k / Format::kBlock,
                                      min(kDepth, depth - k));
    }
  }
  if (m == 1) return multiply_one_row(out, n, depth, packed, streams, work);

  const Recoder<Format> recode(streams);
  TL_ROLLED for (index j = 0; j < n; j += V * kRowsInLanes) {
    panels.select(streams, j, depth);
    __builtin_memset(sums, 0, m * sizeof *sums);
    TL_ROLLED for (index k = 0; k < depth; k += kDepth) {
      const index count = min(kDepth, depth - k);
      const PackedRow<Format>* chunk = packed + k / kDepth * m;
      panels.decode(streams, k, count, recode);
      // The last two tiles are even, since one row alone leaves the multipliers idle.
      TL_ROLLED for (index i = 0; i < m;) {
        const index left = m - i;
        const index tall = left == 8 || left < kRows ? (left >= 4 ? 4 : left >= 2 ? 2 : 1) : kRows;
        const auto multiply = tall == kRows ? multiply_codes<kRows, Format>
                              : tall == 4   ? multiply_codes<4, Format>
                              : tall == 2   ? multiply_codes<2, Format>
                                            : multiply_codes<1, Format>;
        multiply(sums + i, chunk + i, panels.panels, count / Format::kBlock);
        i += tall;
      }
    }
    store_sums<V>(out + j, stride, m, n - j, sums);
  }
}

}  // namespace tl
