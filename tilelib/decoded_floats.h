// The product of float rows with decoded weights. A few rows take each code's value from a register. For
// more, a Panel is widened once into what a matmul takes.
#pragma once

#include "decode.h"
#include "matmul.h"

namespace tl {
namespace detail {

// From codes to their values.
template <class Format>
class Values {
  using Code = typename Format::Code;
  // A register holds 16 floats only on the widest targets.
  static constexpr bool kLooksUp = Format::kBits <= 4 && (is<Code, Mapped> || kRowsInLanes == 16);

 public:
  TL_INLINE explicit Values([[maybe_unused]] const Stream* streams) {
    TL_ROLLED for (index c = 0; c < kCount; ++c) {
      if constexpr (is<Code, Mapped>) {
        table_[c] = Format::value(streams, c % (1 << Format::kBits));
      } else {
        table_[c] = f32(c + Format::kLow);
      }
    }
  }

  TL_INLINE Register<f32> of(Words codes, int byte) const {
    const Words low = codes >> 8 * byte;
    if constexpr (kLooksUp) {
      return target::look_up(table_, as<f32>(low));
    } else if constexpr (is<Code, Mapped>) {
      return target::gather(table_, low & 0xff);
    } else if constexpr (is<Code, u8>) {
      return as<f32>((low & 0xff) | 0x4b000000) - f32(0x800000 - Format::kLow);
    } else {
      return convert<f32>(item<Code>(low)).raw;
    }
  }

  // The same, scaled.
  TL_INLINE Register<f32> weights(const typename Panel<Format>::Block& block, index step, int byte) const {
    const Register<f32> values = of(block.codes[step], byte);
    if constexpr (Format::kHasOffsets) return target::add_product(block.factors[1], values, block.factors[0]);
    return values * block.factors[0];
  }

 private:
  static constexpr index kCount = is<Code, Mapped> && !kLooksUp ? 256 : 16;
  alignas(kCacheLine) f32 table_[kCount];
};

struct Unchanged {
  TL_INLINE Words operator()(Words codes) const { return codes; }
};

// The position in its chunk of the weight whose code comes at `at`.
template <class Format>
TL_INLINE index position_of(index at) {
  return (at & -16) + Format::kOrder[u64(at) % sizeof Format::kOrder];
}

// Adds the products of `Rows` rows, which are `stride` apart, with a chunk to their `sums`.
template <int Rows, class Format>
TL_OUTLINE void multiply_values(Register<f32> (*sums)[shapes::kDecodedVectors], const f32* rows, index stride,
                                const Panel<Format>* panels, index blocks, const Values<Format>& values) {
  constexpr int V = shapes::kDecodedVectors;
  constexpr int kChains = Rows == 1 ? 2 : 1;
  TL_ROLLED for (index b = 0; b < blocks; ++b) {
    Register<f32> totals[kChains][Rows][V] = {};
    const u8* order = Format::kOrder + u64(b * Format::kBlock) % sizeof Format::kOrder;
    TL_ROLLED for (index step = 0; step < Chunks<Format>::kSteps; ++step, order += 4) {
      const f32* run = rows + ((b * Format::kBlock + 4 * step) & -16);
      TL_UNROLL for (int byte = 0; byte < 4; ++byte) {
        const f32* x = run + order[byte];
        TL_UNROLL for (int v = 0; v < V; ++v) {
          const auto& block = panels[v].blocks[b];
          const auto w =
              Format::kHasOffsets ? values.weights(block, step, byte) : values.of(block.codes[step], byte);
          TL_UNROLL for (int r = 0; r < Rows; ++r) {
            auto& total = totals[byte % kChains][r][v];
            total = target::add_product(total, w, broadcast<Register<f32>>(x[r * stride]));
          }
        }
      }
    }
    TL_UNROLL for (int r = 0; r < Rows; ++r) {
      TL_UNROLL for (int v = 0; v < V; ++v) {
        const auto total = kChains == 1 ? totals[0][r][v] : totals[0][r][v] + totals[kChains - 1][r][v];
        sums[r][v] = Format::kHasOffsets
                         ? sums[r][v] + total
                         : target::add_product(sums[r][v], total, panels[v].blocks[b].factors[0]);
      }
    }
  }
}

// Into every `Vectors`th register of `packed`, as pack.h lays a matrix out.
template <class T, int Vectors, class Format>
TL_OUTLINE void widen_panel(Groups<T>* packed, const Panel<Format>& panel, index blocks,
                            const Values<Format>& values) {
  TL_ROLLED for (index b = 0; b < blocks; ++b) {
    Register<f32> weights[Format::kBlock];
    TL_ROLLED for (index step = 0; step < Chunks<Format>::kSteps; ++step) {
      TL_UNROLL for (int byte = 0; byte < 4; ++byte) {
        const index k = position_of<Format>(b * Format::kBlock + 4 * step + byte);
        const Register<f32> w = values.weights(panel.blocks[b], step, byte);
        if constexpr (is<T, f32>) {
          packed[k * Vectors] = as<i32>(w);
        } else {
          weights[k % Format::kBlock] = w;
        }
      }
    }
    if constexpr (is<T, bf16>) {
      TL_ROLLED for (index k = 0; k < Format::kBlock; k += 2) {
        packed[(b * Format::kBlock + k) / 2 * Vectors] = target::round_pairs(weights[k], weights[k + 1]);
      }
    }
  }
}

template <class Format, class T>
TL_OUTLINE void multiply_few_rows(f32* out, index stride, index m, index n, index depth, const T* const* rows,
                                  const Stream* streams, char* work) {
  constexpr int V = shapes::kDecodedVectors;
  static_assert(sizeof(Panels<Format, V>) <= Format::kRoom);
  auto& panels = *reinterpret_cast<Panels<Format, V>*>(work);
  auto* sums = reinterpret_cast<Register<f32>(*)[V]>(work + Format::kRoom);
  auto* wide = reinterpret_cast<f32*>(sums + m);
  TL_ROLLED for (index i = 0; i < m; ++i) widen_row(wide + i * depth, rows[i], depth);
  const Values<Format> values(streams);
  TL_ROLLED for (index j = 0; j < n; j += V * kRowsInLanes) {
    panels.select(streams, j, depth);
    __builtin_memset(sums, 0, m * sizeof *sums);
    TL_ROLLED for (index k = 0; k < depth; k += Chunks<Format>::kDepth) {
      const index count = min(Chunks<Format>::kDepth, depth - k);
      panels.decode(streams, k, count, Unchanged{});
      TL_ROLLED for (index i = 0, tall = 0; i < m; i += tall) {
        tall = m - i >= 4 ? 4 : m - i >= 2 ? 2 : 1;
        const auto multiply = tall == 4   ? multiply_values<4, Format>
                              : tall == 2 ? multiply_values<2, Format>
                                          : multiply_values<1, Format>;
        multiply(sums + i, wide + i * depth + k, depth, panels.panels, count / Format::kBlock, values);
      }
    }
    store_sums<V>(out + j, stride, m, n - j, sums);
  }
}

}  // namespace detail

// A DecodedProduct<T>, for f32 or bf16. With many rows the weights are rounded to T.
template <class Format, class T>
void decoded_floats(f32* out, index stride, index m, index n, index depth, const T* const* rows,
                    const f32* /*scales*/, index /*scale_stride*/, const Stream* streams, char* work) {
  using namespace detail;
  if (m <= shapes::kFewFloatRows)
    return multiply_few_rows<Format>(out, stride, m, n, depth, rows, streams, work);

  constexpr int V = shapes::kDecodedVectors;
  constexpr int kRows = target::kRegisters >= 32 ? 8 : 6;
  constexpr index kDepth = Chunks<Format>::kDepth;
  struct Room {
    Panels<Format, V> panels;
    Groups<T> packed[kDepth / kGroup<T> * V];
  };
  static_assert(sizeof(Room) <= Format::kRoom);
  Room& room = *reinterpret_cast<Room*>(work);
  auto* sums = reinterpret_cast<Register<f32>(*)[V]>(work + Format::kRoom);
  const Values<Format> values(streams);
  TL_ROLLED for (index j = 0; j < n; j += V * kRowsInLanes) {
    room.panels.select(streams, j, depth);
    __builtin_memset(sums, 0, m * sizeof *sums);
    TL_ROLLED for (index k = 0; k < depth; k += kDepth) {
      const index count = min(kDepth, depth - k);
      room.panels.decode(streams, k, count, Unchanged{});
      TL_ROLLED for (int v = 0; v < V; ++v) {
        widen_panel<T, V>(room.packed + v, room.panels.panels[v], count / Format::kBlock, values);
      }
      matmul<kRows, V, true>(
          m, fixed<V * kRowsInLanes>, count, [&](index i) { return rows[i] + k; }, fixed<1>,
          reinterpret_cast<const T*>(room.packed),
          [&](index i, index column, auto, Floats more)
              TL_INLINE_LAMBDA { sums[i][column / kRowsInLanes] += more.raw; });
    }
    store_sums<V>(out + j, stride, m, n - j, sums);
  }
}

}  // namespace tl
