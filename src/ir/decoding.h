// Weights that a product decodes from packed storage as it goes. Along the depth, one pattern repeats: each
// turn of it reads a few runs of bytes, and gives `period` weights. Each weight is the value of a code of up
// to eight of those bits, times its block's scale, plus its block's offset.
#pragma once

#include "ir/expr.h"

namespace tilewright::ir {

struct Bit {
  static constexpr int kConstant = -1;  // the source of a bit that is 0, unless it is flipped

  int source = kConstant;
  int position = 0;  // within the source's run
  bool flipped = false;
  friend auto operator<=>(const Bit&, const Bit&) = default;
};

// One value of a formula on bits. Steps are kept in lists, and their operands are earlier ones.
struct Step {
  enum class Kind : uint8_t { Constant, Bits, Apply, LookUp };

  Kind kind = Kind::Constant;
  DType dtype = DType::Bool;
  Fn fn = Fn::Add;
  std::vector<int> operands;    // of a LookUp: the index
  std::vector<Bit> bits;        // the lowest first
  std::vector<Scalar> scalars;  // a Constant's value, or the items of a constant table
  int table = -1;               // or else the source that is the table
  friend auto operator<=>(const Step&, const Step&) = default;
};

// What steps read: a bit that is not constant, and an item of a table.
struct Storage {
  std::function<bool(const Bit&)> bit;
  std::function<Scalar(int table, int64_t at)> item;
};
std::vector<Scalar> evaluate(std::span<const Step> steps, const Storage& storage);

struct Decoding {
  // `items` along one axis of a buffer, `step` apart. The product has the first of them as an operand.
  struct Source {
    DType dtype;
    int axis;
    int items;
    bool moves;     // or else every turn reads the same
    bool is_table;  // it is indexed, and is the same for all rows. Tables come last
    int step;       // more than 1 only for items of four bytes, between which lie those of other rows

    [[nodiscard]] int bytes() const { return items * item_size(dtype); }
    // The bytes from one item to the next, or 0 if they are adjacent.
    [[nodiscard]] int apart() const { return step == 1 ? 0 : step * item_size(dtype); }
  };

  int period = 0;
  int block = 0;  // 8, 16 or 32
  std::vector<Source> sources;

  int code_bits = 0;
  std::vector<Bit> codes;            // `code_bits` for each weight of a turn
  std::vector<float> values;         // of each code
  int table = -1;                    // or else the source that has them
  std::optional<Interval> integers;  // the range of the values, if they are integers that span one byte

  std::vector<Step> steps;
  std::vector<int> scales;   // for each block of a turn, a float32 step
  std::vector<int> offsets;  // the same, or none

  std::string digest;  // of the analysed formula: equal digests mean equal decodings

  [[nodiscard]] std::span<const Bit> code(int weight) const {
    return std::span(codes).subspan(static_cast<size_t>(weight) * code_bits, code_bits);
  }
  // Whether the value of each code is one more than that of the last.
  [[nodiscard]] bool counts() const;
  // The weights of one turn.
  [[nodiscard]] std::vector<double> weights(const Storage& storage) const;
  // Such as "4-bit codes in blocks of 32".
  [[nodiscard]] std::string summary() const;
};

}  // namespace tilewright::ir
