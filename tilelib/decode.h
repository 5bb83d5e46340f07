// Weights that are decoded from packed storage, a register's worth of their rows at a time. The rows' bytes
// are transposed so that each row has a lane, unless they are stored so. Any format is then the same few
// shifts and masks in every lane.
//
// The compiler writes a `Format` for each distinct way of decoding. It has:
//
//   kPeriod, kRepeats   `decode` gives kPeriod weights, which are kRepeats turns of the storage's pattern
//   kBlock              the weights that share a scale: 8, 16 or 32
//   kRuns               for each Stream that is not a table, its bytes in one turn
//   kBits, Code         a code's size; and u8 if its value is kLow more, Mapped, or an 8-bit float
//   value(streams, c)   if Code is Mapped
//   kLow, kHigh         the least and greatest value, if those are integers
//   kHasOffsets         whether a block adds an offset to its weights, after it scales them
//   kOrder              for each code as it comes, its weight's position within a run of 16
//   kRoom               the bytes of working space that do not depend on the sizes
//   decode(words, streams, out)   calls out.codes(v) with four codes in each lane, and after each block
//                                 out.block(scale, offset)
#pragma once

#include "convert.h"
#include "product_rows.h"
#include "shapes.h"
#include "stream.h"

namespace tl {

// Four bytes of each row.
using Words = detail::Register<u32>;
using Floats = Vec<f32, detail::kLanes<f32>>;

// Some storage: where it starts for each row, and the bytes from one turn to the next. Or a table: where it
// starts, and the bytes from one item to the next.
struct Stream {
  const char* const* rows;
  index pitch;
};

struct Run {
  index bytes;
  bool moves;   // or else every turn reads the same
  index apart;  // the bytes from one word of a row to the next, or 0 if they are adjacent

  // Whether its words may be read where they lie.
  [[nodiscard]] constexpr bool is_interleaved() const { return apart == target::kVectorBytes; }
};

// Words that follow each other, at any alignment.
struct WordsAt {
  const char* first;

  TL_INLINE Words operator[](index i) const {
    Words words;
    __builtin_memcpy(&words, first + i * sizeof words, sizeof words);
    return words;
  }
};

struct Mapped {};

// The T whose bits are the low ones of each lane.
template <class T>
TL_INLINE auto item(Words bits) {
  return detail::from_stored<T>(detail::wrap<T>(bits).raw);
}

template <class T>
TL_INLINE T table_item(Stream table, index at) {
  T value;
  __builtin_memcpy(&value, table.rows[0] + at * table.pitch, sizeof value);
  return value;
}

template <class T>
TL_INLINE f32 table_value(Stream table, index at) {
  return convert<f32>(splat(table_item<T>(table, at), Full<detail::kLanes<f32>>{})).raw[0];
}

template <int Bits>
TL_INLINE Words extend_sign(Words v) {
  return detail::as<u32>(detail::as<i32>(v << (32 - Bits)) >> (32 - Bits));
}

namespace detail {

inline constexpr int kRowsInLanes = kLanes<u32>;

template <class Format>
struct Chunks {
  static constexpr int kStreams = sizeof Format::kRuns / sizeof(Run);
  static constexpr index kTurn = Format::kPeriod / Format::kRepeats;
  static constexpr index kSteps = Format::kBlock / 4;
  // The weights of a row that are decoded at a time.
  static constexpr index kDepth = shapes::decoded_chunk(Format::kPeriod);
  static constexpr index kBlocks = kDepth / Format::kBlock;

  // The stream with the most bytes.
  static constexpr int main() {
    int most = 0;
    for (int s = 0; s < kStreams; ++s) most = Format::kRuns[s].bytes > Format::kRuns[most].bytes ? s : most;
    return most;
  }
  static constexpr index kBlockBytes = ceil_div(Format::kRuns[main()].bytes * Format::kBlock, kTurn);
};

// Prefetches bytes that follow each other, into L2.
template <index Bytes>
TL_INLINE void prefetch_next(const char*& next) {
  TL_UNROLL for (index at = 0; at < Bytes; at += kCacheLine) prefetch(next + at);
  next += Bytes;
}

// What is prefetched while blocks are decoded. Memory is fastest as one stream, so the next rows come into L2
// in that order; staging asks for the other half. And the next chunk of these rows comes into L1. Interleaved
// rows are one stream already.
template <class Format>
struct Lookahead {
  static constexpr index kNear = Chunks<Format>::kBlockBytes * kRowsInLanes;

  const char* far;
  const char* const* rows;
  index at;
  index shift;  // 2^shift blocks cover a row's share
  index block = 0;

  TL_INLINE void after_block() {
    if constexpr (Format::kRuns[Chunks<Format>::main()].is_interleaved()) return prefetch_next<kNear>(far);
    prefetch_next<kNear / 2>(far);
    const index row = block >> shift;
    const char* near = rows[row] + at + (block++ - (row << shift)) * kNear;
    TL_UNROLL for (index line = 0; line < kNear; line += kCacheLine) __builtin_prefetch(near + line);
  }
};

// The lanes of two registers in turn, from the first or second half of each 16 bytes.
template <class T, int Half>
constexpr int zipped(int lane) {
  constexpr int kEach = 16 / sizeof(T);
  return lane % 2 * kLanes<T> + lane / kEach * kEach + kEach / 2 * Half + lane % kEach / 2;
}
// Every other 16 bytes of two registers.
template <int First>
constexpr int unzipped(int lane) {
  return (lane / 4 * 2 + First) * 4 + lane % 4;
}

template <class T, int Distance, auto Low, auto High>
TL_INLINE void shuffle_pairs(Words (&rows)[kRowsInLanes]) {
  TL_UNROLL for (int pair = 0; pair < kRowsInLanes / 2; ++pair) {
    const int r = pair + (pair & -Distance);
    const auto a = as<T>(rows[r]);
    const auto b = as<T>(rows[r + Distance]);
    rows[r] = as<u32>(shuffle<Low>(a, b));
    rows[r + Distance] = as<u32>(shuffle<High>(a, b));
  }
}

// Each of these shuffles is one instruction with no table, on any target.
TL_INLINE void transpose_words(Words* out, const char* const* rows, index at, index count) {
  Words square[kRowsInLanes];
  TL_UNROLL for (int r = 0; r < kRowsInLanes; ++r) square[r] =
      as<u32>(target::load_bytes(rows[r] + at, count));
  shuffle_pairs<u32, 1, zipped<u32, 0>, zipped<u32, 1>>(square);
  shuffle_pairs<u64, 2, zipped<u64, 0>, zipped<u64, 1>>(square);
  if constexpr (kRowsInLanes > 4) shuffle_pairs<u32, 4, unzipped<0>, unzipped<1>>(square);
  if constexpr (kRowsInLanes > 8) shuffle_pairs<u32, 8, unzipped<0>, unzipped<1>>(square);
  TL_UNROLL for (int c = 0; c < kRowsInLanes; ++c) out[c] = square[(c & -4) + (c >> 1 & 1) + 2 * (c & 1)];
}

// Transposes `bytes` of each row, from `at` on. It prefetches as much from `ahead`, or half if that
// `is_shared`, and gives where it stopped. If `ahead` is null it prefetches the rows from `next` on instead.
TL_OUTLINE const char* stage_rows(Words* out, const char* const* rows, index next, index at, index bytes,
                                  const char* ahead, bool is_shared) {
  constexpr index kBytes = target::kVectorBytes;
  constexpr index kHalf = kBytes * kRowsInLanes / 2;
  index done = 0;
  TL_ROLLED for (; done + kBytes <= bytes; done += kBytes, out += kRowsInLanes) {
    if (ahead != nullptr) {
      prefetch_next<kHalf>(ahead);
      if (!is_shared) prefetch_next<kHalf>(ahead);
    } else if (done % kCacheLine == 0) {
      TL_UNROLL for (int r = 0; r < kRowsInLanes; ++r) prefetch(rows[next + r] + at + done);
    }
    transpose_words(out, opaque(rows), at + done, kBytes);
  }
  if (done == bytes) return ahead;
  const index rest = (bytes - done) * (is_shared ? kRowsInLanes / 2 : kRowsInLanes);
  if (ahead != nullptr) {
    TL_ROLLED for (index line = 0; line < rest; line += kCacheLine) prefetch(ahead + line);
  } else {
    TL_UNROLL for (int r = 0; r < kRowsInLanes; ++r) prefetch(rows[next + r] + at + done);
  }
  transpose_words(out, rows, at + done, bytes - done);
  return ahead != nullptr ? ahead + rest : nullptr;
}

// Whether one load has a word of each of these rows.
TL_INLINE bool are_side_by_side(const char* const* rows) {
  u64 differences = 0;
  TL_UNROLL for (int r = 1; r < kRowsInLanes; ++r) differences |= u64(rows[r]) - u64(rows[0]) - 4 * r;
  return differences == 0;
}

// The same as stage_rows for `count` runs of `bytes` that do not follow each other, or whose words are
// `apart`.
TL_OUTLINE void stage_runs(Words* out, const char* const* rows, index first, index count, index bytes,
                           index pitch, index apart) {
  if (bytes % 4 == 0 && are_side_by_side(rows)) {
    TL_ROLLED for (index i = 0; i < count; ++i) {
      TL_ROLLED for (index word = 0; word < bytes / 4; ++word) {
        const char* from = rows[0] + (first + i) * pitch + word * apart;
        prefetch(from + 4 * kCacheLine);
        *out++ = WordsAt{from}[0];
      }
    }
    return;
  }
  const auto copy = [&](auto unit) TL_INLINE_LAMBDA {
    TL_ROLLED for (int r = 0; r < kRowsInLanes; ++r) {
      char* lane = reinterpret_cast<char*>(out) + 4 * r;
      TL_ROLLED for (index i = 0, to = 0; i < count; ++i) {
        const char* from = rows[r] + (first + i) * pitch;
        TL_ROLLED for (index b = 0; b < bytes; b += unit, to += unit) {
          __builtin_memcpy(lane + (to >> 2) * target::kVectorBytes + (to & 3),
                           from + (b >> 2) * apart + (b & 3), unit);
        }
      }
    }
  };
  bytes % 4 == 0 ? copy(fixed<4>) : copy(fixed<1>);
}

// The storage of some rows with a row in each lane, `Depth` weights at a time.
template <class Format, index Depth>
class Stage {
  using Sizes = Chunks<Format>;
  static constexpr int kStreams = Sizes::kStreams;
  // Bytes past a turn, whose words are read in any order. Older cores lose bandwidth to a longer lead.
  static constexpr index kStreamAhead = target::kVectorBytes == kCacheLine ? 3072 : 768;

  static constexpr index start(int stream) {
    if (stream == 0) return 0;
    const Run run = Format::kRuns[stream - 1];
    const index bytes = run.bytes * (run.moves ? Depth / Sizes::kTurn : 1);
    return start(stream - 1) + ceil_div(bytes, target::kVectorBytes) * kRowsInLanes;
  }

 public:
  // Moves to the rows from `j` on, which have `depth` weights. Next time it will be `vectors` further on.
  TL_INLINE void select(const Stream* streams, index j, index depth, index vectors) {
    next_ = vectors * kRowsInLanes;
    depth_ = depth;
    TL_UNROLL for (int s = 0; s < kStreams; ++s) {
      rows_[s] = streams[s].rows + j;
      const Run run = Format::kRuns[s];
      const index bytes = run.bytes * (run.moves ? depth / Sizes::kTurn : 1);
      if (run.is_interleaved()) {
        const bool is_dense = !run.moves || streams[s].pitch == run.bytes * kRowsInLanes;
        const char* const* rows = rows_[s];
        // Whether the rows follow each other in memory, which they do unless the tile has part of the depth.
        const bool goes_on = j > 0 ? rows[0] == rows[-kRowsInLanes] + bytes * kRowsInLanes
                                   : rows[kRowsInLanes] == rows[0] + bytes * kRowsInLanes;
        const index lead = vectors == 1 ? kStreamAhead + run.bytes * kRowsInLanes : next_ * bytes;
        const char* next = goes_on ? rows[0] + lead : rows[next_];
        ahead_[s] = is_dense && are_side_by_side(rows) ? next : nullptr;
        has_sequel_[s] = depth >= Format::kPeriod && rows[kRowsInLanes] == rows[0] + bytes * kRowsInLanes;
      } else {
        ahead_[s] =
            run.apart == 0 && rows_[s][1] == rows_[s][0] + bytes ? rows_[s][0] + next_ * bytes : nullptr;
      }
    }
  }

  // Decodes `count` weights from `first` on, and more to fill a period. `out.ahead` is a Lookahead.
  template <class Out>
  TL_INLINE void decode(const Stream* streams, index first, index count, Out& out) {
    WordsAt words[kStreams];
    const index turn = first / Sizes::kTurn;
    const index turns = count / Sizes::kTurn;
    TL_UNROLL for (int s = 0; s < kStreams; ++s) {
      const Run run = Format::kRuns[s];
      Words* to = words_ + start(s);
      words[s] = {reinterpret_cast<const char*>(to)};
      const index bytes = run.bytes * (run.moves ? turns : 1);
      // A period that sticks out reads into the next rows, so there must be some.
      if (run.is_interleaved() && ahead_[s] != nullptr &&
          (!run.moves || count % Format::kPeriod == 0 || has_sequel_[s])) {
        words[s] = {rows_[s][0] + turn * streams[s].pitch};
        if (s == Sizes::main()) continue;
        TL_ROLLED for (index line = 0; line < bytes * kRowsInLanes; line += kCacheLine)
            prefetch(ahead_[s] + line);
        ahead_[s] += bytes * kRowsInLanes;
      } else if (!run.moves && first > 0) {
        continue;
      } else if (run.apart == 0 && (!run.moves || streams[s].pitch == run.bytes)) {
        ahead_[s] = stage_rows(to, rows_[s], next_, turn * run.bytes, bytes, ahead_[s], s == Sizes::main());
      } else {
        stage_runs(to, rows_[s], turn, run.moves ? turns : 1, run.bytes, streams[s].pitch, max(run.apart, 4));
      }
    }
    constexpr int kMain = Sizes::main();
    const char*& ahead = ahead_[kMain];
    const bool is_last = first + count == depth_;
    constexpr index kShift = 63 - __builtin_clzll(2 * Depth / Format::kBlock / kRowsInLanes - 1);
    const bool is_one_run = ahead != nullptr && count == depth_;
    out.ahead = {ahead != nullptr ? ahead : reinterpret_cast<const char*>(words_),
                 rows_[kMain] + (is_last ? next_ : 0), is_last ? 0 : (turn + turns) * streams[kMain].pitch,
                 is_one_run ? 62 : kShift};
    TL_ROLLED for (index done = 0; done < count; done += Format::kPeriod) {
      out.begin(done, count);
      Format::decode(words, streams, out);
      TL_UNROLL for (int s = 0; s < kStreams; ++s) {
        if (Format::kRuns[s].moves)
          words[s].first += Format::kRuns[s].bytes * Format::kRepeats * kRowsInLanes;
      }
    }
    constexpr index kShare = Format::kRuns[kMain].is_interleaved() ? kRowsInLanes : kRowsInLanes / 2;
    if (ahead != nullptr) ahead += turns * Format::kRuns[kMain].bytes * kShare;
  }

 private:
  Words words_[start(kStreams)];
  const char* const* rows_[kStreams];
  const char* ahead_[kStreams];
  bool has_sequel_[kStreams];  // whether more interleaved rows follow these in memory
  index next_;
  index depth_;
};

// A chunk's codes and scales.
template <class Format>
struct Panel {
  struct Block {
    Words codes[Chunks<Format>::kSteps];
    Register<f32> factors[Format::kHasOffsets ? 2 : 1];  // the scale, and the offset
  };
  Block blocks[Chunks<Format>::kBlocks];
};

// What `decode` fills a Panel through. `Recode` is applied to the codes.
template <class Format, class Recode>
struct PanelWriter {
  Panel<Format>& panel;
  const Recode& recode;
  Lookahead<Format> ahead = {};
  typename Panel<Format>::Block* next = nullptr;
  int step = 0;

  TL_INLINE void begin(index done, index) {
    next = panel.blocks + done / Format::kBlock;
    step = 0;
  }
  TL_INLINE void codes(Words v) { next->codes[step++] = recode(v); }
  TL_INLINE void block(Floats scale, Floats offset = Floats{}) {
    next->factors[0] = scale.raw;
    if constexpr (Format::kHasOffsets) next->factors[1] = offset.raw;
    ahead.after_block();
    ++next;
    step = 0;
  }
};

// `Vectors` Panels side by side.
template <class Format, int Vectors>
struct Panels {
  Panel<Format> panels[Vectors];
  Stage<Format, Chunks<Format>::kDepth> stages[Vectors];

  TL_INLINE void select(const Stream* streams, index j, index depth) {
    TL_ROLLED for (int v = 0; v < Vectors; ++v) stages[v].select(streams, j + v * kRowsInLanes, depth,
                                                                 Vectors);
  }
  template <class Recode>
  [[gnu::noinline]] void decode(const Stream* streams, index first, index count, const Recode& recode) {
    TL_ROLLED for (int v = 0; v < Vectors; ++v) {
      PanelWriter<Format, Recode> out{panels[v], recode};
      stages[v].decode(streams, first, count, out);
    }
  }
};

template <int Vectors>
TL_INLINE void store_sums(f32* out, index stride, index m, index n, const Register<f32> (*sums)[Vectors]) {
  TL_ROLLED for (index i = 0; i < m; ++i) {
    for_vectors<kRowsInLanes>(min(n, Vectors * kRowsInLanes), [&](index j, auto lanes) TL_INLINE_LAMBDA {
      store(out + i * stride + j, Floats{sums[i][j / kRowsInLanes]}, lanes);
    });
  }
}

}  // namespace detail

// out[i * stride + j] = the sum over k of rows[i][k] * scales[i][k / kBlock] * weight j's k. Floats have no
// scales.
template <class X>
using DecodedProduct = void (*)(f32* out, index stride, index m, index n, index depth, const X* const* rows,
                                const f32* scales, index scale_stride, const Stream* streams, char* work);

// Lists addresses at the start of a product's working space.
class Addresses {
 public:
  TL_INLINE explicit Addresses(char* work) : next_(reinterpret_cast<const char**>(work)) {}

  // The last one is repeated, since a tile may stick out.
  template <class RowAt>
  TL_INLINE auto* rows(index count, RowAt&& row_at) {
    auto* first = reinterpret_cast<const decltype(detail::decayed(*row_at(0)))**>(next_);
    TL_ROLLED for (index i = 0; i < count; ++i) first[i] = row_at(i);
    TL_ROLLED for (index i = 0; i < shapes::kSpareRows; ++i) first[count + i] = first[count - 1];
    next_ += count + shapes::kSpareRows;
    return first;
  }
  template <class RowAt>
  TL_INLINE Stream stream(index count, index pitch, RowAt&& row_at) {
    return {reinterpret_cast<const char* const*>(rows(count, row_at)), pitch * index{sizeof(*row_at(0))}};
  }
  [[nodiscard]] TL_INLINE char* rest() const {
    return reinterpret_cast<char*>(next_) + (-reinterpret_cast<u64>(next_) & (detail::kCacheLine - 1));
  }

 private:
  const char** next_;
};

}  // namespace tl
