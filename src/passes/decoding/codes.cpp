#include "passes/decoding/codes.h"

#include <bit>
#include <cmath>
#include <utility>

#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// The values for each code that is made of `bits`, given those for each setting of all the inputs.
std::vector<float> recoded(const std::vector<float>& all, const std::vector<Bit>& bits) {
  std::vector<float> values;
  for (size_t code = 0; code < size_t{1} << bits.size(); ++code) {
    size_t setting = 0;
    for (size_t i = 0; i < bits.size(); ++i)
      setting |= (((code >> i & 1) != 0) != bits[i].flipped ? size_t{1} : 0) << bits[i].position;
    values.push_back(all[setting]);
  }
  return values;
}

bool matters(const std::vector<float>& all, int position) {
  for (size_t setting = 0; setting < all.size(); ++setting) {
    if (std::bit_cast<uint32_t>(all[setting]) !=
        std::bit_cast<uint32_t>(all[setting ^ size_t{1} << position]))
      return true;
  }
  return false;
}

// The greatest number of which all are small multiples, within one byte of each other; or 0.
float unit_of(const std::vector<float>& values) {
  constexpr float kLargest = 1024;
  float unit = 0;
  for (float value : values) {
    if (!std::isfinite(value)) return 0;
    for (value = std::abs(value); value != 0;) unit = std::exchange(value, std::fmod(unit, value));
  }
  const auto [least, most] = std::ranges::minmax(values);
  return most - least <= 255 * unit && std::max(-least, most) <= kLargest * unit ? unit : 0;
}

}  // namespace

CodeValues tabulate(std::span<const Step> steps, int inputs) {
  std::vector<float> all;
  for (int setting = 0; setting < 1 << inputs; ++setting) {
    const Storage storage{[&](const Bit& bit) { return (setting >> bit.position & 1) != 0; }, {}};
    all.push_back(static_cast<float>(to_double(evaluate(steps, storage).back())));
  }
  CodeValues code;
  for (int position = 0; position < inputs; ++position) {
    if (matters(all, position)) code.bits.push_back({0, position});
  }
  if (const float unit = unit_of(all); unit != 0) {
    code.unit = unit;
    for (float& value : all) value /= unit;
    const auto [least, most] = std::ranges::minmax(all);
    code.integers = {static_cast<int64_t>(least), static_cast<int64_t>(most)};

    const auto weight = [&](const Bit& bit) { return all[size_t{1} << bit.position] - all[0]; };
    std::vector<Bit> counting = code.bits;
    std::ranges::stable_sort(counting, {}, [&](const Bit& bit) { return std::abs(weight(bit)); });
    for (Bit& bit : counting) bit.flipped = weight(bit) < 0;
    if (Decoding{.values = recoded(all, counting), .integers = code.integers}.counts())
      code.bits = std::move(counting);
  }
  code.values = recoded(all, code.bits);
  return code;
}

}  // namespace tilewright::passes
