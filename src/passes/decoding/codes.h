// What a code means, found by trying every value of its bits. So it does not matter whether the user wrote a
// table, arithmetic on a sign and an exponent, or a cast.
#pragma once

#include "ir/decoding.h"

namespace tilewright::passes {

inline constexpr int kMostCodeBits = 8;

struct CodeValues {
  std::vector<ir::Bit> bits;  // those that matter, the code's lowest first
  std::vector<float> values;  // for each code, in units
  float unit = 1;
  std::optional<ir::Interval> integers;  // as a Decoding's
};

// Of the last step, whose bits have the positions below `inputs`. Where it can, it orders and flips the bits
// so that the values count up by one.
CodeValues tabulate(std::span<const ir::Step> steps, int inputs);

}  // namespace tilewright::passes
