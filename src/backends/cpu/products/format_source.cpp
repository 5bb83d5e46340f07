#include "backends/cpu/products/format_source.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cpu/source.h"
#include "tilelib/shapes.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

constexpr int kLaneBits = 32;
constexpr int kRun = 16;  // the weights that may change places: as many bytes as a shuffle reaches

using Lane = std::array<Bit, kLaneBits>;

std::string hex(uint32_t bits) { return text("0x", std::hex, bits); }

// How to bring bits from one word of a source to their places in a lane: by how far they move down, and which
// arrive so.
using Moves = std::map<int, uint32_t>;

std::map<std::pair<int, int>, Moves> moves_of(const Lane& lane) {
  std::map<std::pair<int, int>, Moves> words;
  for (int to = 0; to < kLaneBits; ++to) {
    const Bit& bit = lane[to];
    if (bit.source != Bit::kConstant)
      words[{bit.source, bit.position / kLaneBits}][bit.position % kLaneBits - to] |= 1U << to;
  }
  return words;
}

uint32_t moved(uint32_t word, int down) { return down >= 0 ? word >> down : word << -down; }

std::string shifted(const std::string& word, int down) {
  return down == 0 ? word : text("(", word, down > 0 ? " >> " : " << ", std::abs(down), ")");
}

// One multiplication spreads a few neighbouring bits over a lane, if none of its partial products meet.
std::optional<std::string> spread(const std::string& word, const Moves& moves) {
  const int down = moves.rbegin()->first;
  uint32_t taken = 0;
  uint32_t wanted = 0;
  uint32_t factor = 0;
  if (down - moves.begin()->first >= kLaneBits) return std::nullopt;
  for (const auto& [distance, mask] : moves) {
    taken |= mask >> (down - distance);
    wanted |= mask;
    factor |= 1U << (down - distance);
  }
  if (moves.size() < 3 || std::popcount(taken) != std::popcount(wanted) || std::popcount(taken) > 8)
    return std::nullopt;
  for (uint32_t bits = taken; bits != 0; bits = (bits - 1) & taken) {
    uint32_t expected = 0;
    for (const auto& [distance, mask] : moves) expected |= moved(bits, distance - down) & mask;
    if ((bits * factor & wanted) != expected) return std::nullopt;
  }
  return text("((", shifted(word, down), " & ", hex(taken), ") * ", hex(factor), " & ", hex(wanted), ")");
}

// An expression for these bits. Those from `used` on may be anything.
std::string lane_source(const Lane& lane, int used = kLaneBits) {
  const uint32_t live = ~0U >> (kLaneBits - used);
  std::vector<std::string> terms;
  for (const auto& [place, moves] : moves_of(lane)) {
    const std::string word = text("words", place.first, "[", place.second, "]");
    if (const std::optional<std::string> product = spread(word, moves)) {
      terms.push_back(*product);
      continue;
    }
    for (const auto& [down, mask] : moves) {
      const bool is_clean = (moved(~0U, down) & live) == mask;
      terms.push_back(is_clean ? shifted(word, down) : text("(", shifted(word, down), " & ", hex(mask), ")"));
    }
  }
  uint32_t flips = 0;
  for (int i = 0; i < kLaneBits; ++i) flips |= (lane[i].flipped ? 1U : 0U) << i;
  std::string all = join(terms, " | ");
  if (flips != 0) return text(terms.size() > 1 ? "(" + all + ")" : all, " ^ ", hex(flips));
  return terms.size() == 1 && all.starts_with('(') ? all.substr(1, all.size() - 2) : all;
}

class FormatWriter {
 public:
  FormatWriter(const Decoding& decoding, const Target& target)
      : decoding_(decoding), target_(target), period_(decoding.period * repeats_of(decoding)) {}

  Listing write(const std::string& name) && {
    for (int first = 0; first < period_; first += decoding_.block) write_block(first);
    Listing out;
    const auto member = [&](const auto&... parts) { append(out, text("  ", parts...)); };
    const Interval range = decoding_.integers.value_or(Interval{0, 0});
    append(out, "// " + decoding_.summary());
    append(out, text("struct ", name, " {"));
    member("static constexpr tl::index kPeriod = ", period_, ", kRepeats = ", repeats_of(decoding_),
           ", kBlock = ", decoding_.block, ", kRoom = ", room_of(decoding_), ";");
    member("static constexpr int kBits = ", decoding_.code_bits, ", kLow = ", range.low,
           ", kHigh = ", range.high, ";");
    member("static constexpr bool kHasOffsets = ", decoding_.offsets.empty() ? "false;" : "true;");
    std::vector<std::string> runs;
    for (const Decoding::Source& source : decoding_.sources) {
      if (!source.is_table)
        runs.push_back(
            text("{", source.bytes(), source.moves ? ", true, " : ", false, ", source.apart(), "}"));
    }
    member("static constexpr tl::Run kRuns[] = {", join(runs), "};");
    for (size_t i = 0; order_.size() % 64 != 0 || order_.size() % period_ != 0; ++i)
      order_.push_back(order_[i]);
    member("static constexpr tl::u8 kOrder[] = {", join(order_), "};");
    for (const std::string& line : code_members()) member(line);
    for (const auto& [items, table] : tables_)
      member("static constexpr ", type_name(items[0].dtype), " ", table, "[] = {", join(items, ", ", literal),
             "};");
    member("template <class Out>");
    member("TL_INLINE static void decode(const tl::WordsAt* words, const tl::Stream* streams, Out& out) {");
    member("  constexpr tl::Full<", target_.vector_bytes / 4, "> lanes;");
    for (size_t s = 0; s < runs.size(); ++s) member("  const tl::WordsAt words", s, " = words[", s, "];");
    for (const std::string& line : body_) member("  ", line);
    member("}");
    append(out, "};");
    return out;
  }

 private:
  [[nodiscard]] std::vector<std::string> code_members() const {
    if (decoding_.counts()) return {"using Code = tl::u8;"};
    for (const DTypeTraits& row : kDTypes) {
      bool is_same = is_float(row.dtype) && row.bytes == 1 && decoding_.values.size() == 256;
      for (uint64_t code = 0; is_same && code < 256; ++code) {
        const double value = to_double({row.dtype, code});
        is_same =
            value == decoding_.values[code] || (std::isnan(value) && std::isnan(decoding_.values[code]));
      }
      if (is_same) return {text("using Code = ", type_name(row.dtype), ";")};
    }
    const std::string head = "static tl::f32 value(const tl::Stream* streams, tl::index code) { return ";
    if (decoding_.table >= 0) {
      return {"using Code = tl::Mapped;",
              text(head, "tl::table_value<", type_name(decoding_.sources[decoding_.table].dtype),
                   ">(streams[", decoding_.table, "], code); }")};
    }
    const auto spell = [](float value) { return literal(from_double(DType::Float32, value)); };
    return {"using Code = tl::Mapped;",
            text("static constexpr tl::f32 kValues[] = {", join(decoding_.values, ", ", spell), "};"),
            head + "kValues[code]; }"};
  }

  [[nodiscard]] Bit in_turn(Bit bit, int turn) const {
    if (bit.source != Bit::kConstant && decoding_.sources[bit.source].moves)
      bit.position += 8 * turn * decoding_.sources[bit.source].bytes();
    return bit;
  }

  [[nodiscard]] Bit code_bit(int weight, int bit) const {
    return in_turn(decoding_.code(weight % decoding_.period)[bit], weight / decoding_.period);
  }

  [[nodiscard]] Lane lane_of(const std::array<int, 4>& weights) const {
    Lane lane;
    for (int byte = 0; byte < 4; ++byte) {
      for (int bit = 0; bit < decoding_.code_bits; ++bit) lane[8 * byte + bit] = code_bit(weights[byte], bit);
    }
    return lane;
  }

  // Fours of weights whose codes take few instructions to gather: first those at the same place in each byte
  // of a word, and then what is left.
  [[nodiscard]] std::vector<std::array<int, 4>> fours(int first, int count) const {
    std::map<std::tuple<int, int, int>, std::vector<int>> alike;
    for (int k = first; k < first + count; ++k) {
      const Bit low = code_bit(k, 0);
      alike[{low.source, low.position % 8, low.position / kLaneBits}].push_back(k);
    }
    std::vector<int> order;
    for (const bool whole : {true, false}) {
      for (const auto& entry : alike) {
        if ((entry.second.size() == 4) == whole)
          order.insert(order.end(), entry.second.begin(), entry.second.end());
      }
    }
    std::vector<std::array<int, 4>> all;
    for (auto next = order.begin(); next != order.end(); next += 4) {
      std::array<int, 4> weights{next[0], next[1], next[2], next[3]};
      std::ranges::sort(weights);
      std::array<int, 4>& best = all.emplace_back(weights);
      size_t fewest = SIZE_MAX;
      do {
        const auto operations = static_cast<size_t>(std::ranges::count_if(
            lane_source(lane_of(weights)), [](char c) { return c == '(' || c == '|'; }));
        if (operations < fewest) std::tie(best, fewest) = std::pair(weights, operations);
      } while (fewest > 1 && std::ranges::next_permutation(weights).found);
    }
    return all;
  }

  void write_block(int first) {
    const int count = std::min(decoding_.block, kRun);
    for (int run = first; run < first + decoding_.block; run += count) {
      for (const std::array<int, 4>& weights : fours(run, count)) {
        for (const int weight : weights) order_.push_back(weight % kRun);
        body_.push_back(text("out.codes(", lane_source(lane_of(weights)), ");"));
      }
    }
    const int turn = first / decoding_.period;
    const int block = first % decoding_.period / decoding_.block;
    std::string factors = value(decoding_.scales[block], turn);
    if (!decoding_.offsets.empty()) factors += ", " + value(decoding_.offsets[block], turn);
    body_.push_back(text("out.block(", factors, ");"));
  }

  std::string bits_source(const Step& step, int turn) {
    // Copies of the sign bit are cheaper to shift in than to gather.
    int used = length(step.bits);
    while (used > 1 && step.bits[used - 1] == step.bits[used - 2] &&
           step.bits[used - 1].source != Bit::kConstant)
      --used;
    Lane lane;
    for (int i = 0; i < used; ++i) lane[i] = in_turn(step.bits[i], turn);
    const std::string bits = lane_source(lane, used);
    return text("tl::item<", type_name(step.dtype), ">(",
                used == length(step.bits) ? bits : text("tl::extend_sign<", used, ">(", bits, ")"), ")");
  }

  std::string look_up_source(const Step& step, const std::string& index) {
    if (step.table < 0) tables_.try_emplace(step.scalars, text("kTable", tables_.size()));
    const std::string at = index + ".raw[lane]";
    return text("tl::load_each(lanes, [&](tl::index lane) { return ",
                step.table < 0 ? text(tables_[step.scalars], "[", at, "]")
                               : text("tl::table_item<", type_name(step.dtype), ">(streams[", step.table,
                                      "], ", at, ")"),
                "; })");
  }

  // The name of a step's vector, after the statements that it needs.
  std::string value(int number, int turn) {
    const Step& step = decoding_.steps[number];
    if (const auto known = values_.find({number, turn}); known != values_.end()) return known->second;
    std::vector<std::string> operands;
    operands.reserve(step.operands.size());
    for (const int operand : step.operands) operands.push_back(value(operand, turn));
    const bool retypes = step.fn == Fn::Convert || step.fn == Fn::Bitcast;
    const std::string source =
        step.kind == Step::Kind::Constant ? text("tl::splat(", literal(step.scalars[0]), ", lanes)")
        : step.kind == Step::Kind::Bits   ? bits_source(step, turn)
        : step.kind == Step::Kind::LookUp
            ? look_up_source(step, operands[0])
            : text("tl::", info(step.fn).name, retypes ? "<" + type_name(step.dtype) + ">" : "", "(",
                   join(operands), ")");
    const auto [name, is_new] = names_.try_emplace(source, text("v", names_.size()));
    if (is_new) body_.push_back(text("const auto ", name->second, " = ", source, ";"));
    return values_[{number, turn}] = name->second;
  }

  const Decoding& decoding_;
  const Target& target_;
  int period_;
  std::vector<std::string> body_;
  std::vector<int> order_;
  std::map<std::pair<int, int>, std::string> values_;  // by step and turn
  std::map<std::string, std::string> names_;           // by source
  std::map<std::vector<Scalar>, std::string> tables_;
};

}  // namespace

int repeats_of(const Decoding& decoding) {
  int repeats = kRun / std::gcd(decoding.period, kRun);
  for (const Decoding::Source& source : decoding.sources) {
    if (source.moves) repeats = std::lcm(repeats, 4 / std::gcd(source.bytes(), 4));
  }
  return repeats;
}

int64_t room_of(const Decoding& decoding) {
  constexpr int64_t kBookkeeping = 4096;
  const int64_t chunk = tl::shapes::decoded_chunk(decoding.period * repeats_of(decoding));
  int64_t staged = 0;  // of one row
  for (const Decoding::Source& source : decoding.sources) {
    if (!source.is_table)
      staged += source.bytes() * (source.moves ? chunk / decoding.period : 1) + tl::shapes::kWidestVector;
  }
  // A chunk's weights as codes, with their scales, and as floats.
  const int64_t row = staged + chunk * 6;
  const int64_t rows = int64_t{std::max(tl::shapes::kDecodedVectors, tl::shapes::kChunksOfOneRow)} *
                       tl::shapes::kWidestVector / 4;
  return round_up(rows * row + kBookkeeping, 64);
}

Listing format_source(const std::string& name, const Decoding& decoding, const Target& target) {
  return FormatWriter(decoding, target).write(name);
}

}  // namespace tilewright::cpu
