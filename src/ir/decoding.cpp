#include "ir/decoding.h"

#include "support/support.h"

namespace tilewright::ir {
namespace {

uint64_t assemble(std::span<const Bit> bits, const Storage& storage) {
  uint64_t value = 0;
  for (size_t i = 0; i < bits.size(); ++i) {
    const bool stored = bits[i].source != Bit::kConstant && storage.bit(bits[i]);
    value |= static_cast<uint64_t>(stored != bits[i].flipped) << i;
  }
  return value;
}

}  // namespace

std::vector<Scalar> evaluate(std::span<const Step> steps, const Storage& storage) {
  std::vector<Scalar> values;
  std::vector<Scalar> operands;
  for (const Step& step : steps) {
    operands.clear();
    for (const int operand : step.operands) operands.push_back(values[operand]);
    switch (step.kind) {
      case Step::Kind::Constant: values.push_back(step.scalars[0]); break;
      case Step::Kind::Bits: values.push_back({step.dtype, assemble(step.bits, storage)}); break;
      case Step::Kind::Apply: values.push_back(evaluate(step.fn, operands, step.dtype)); break;
      case Step::Kind::LookUp:
        const int64_t at = to_integer(operands[0]);
        values.push_back(step.table < 0 ? step.scalars.at(at) : storage.item(step.table, at));
    }
  }
  return values;
}

bool Decoding::counts() const {
  const auto breaks = [](float a, float b) { return b != a + 1; };
  return integers && table < 0 && std::ranges::adjacent_find(values, breaks) == values.end();
}

std::vector<double> Decoding::weights(const Storage& storage) const {
  const std::vector<Scalar> factors = evaluate(steps, storage);
  std::vector<double> all;
  for (int k = 0; k < period; ++k) {
    const uint64_t number = assemble(code(k), storage);
    const double value =
        table < 0 ? values[number] : to_double(storage.item(table, static_cast<int64_t>(number)));
    const double scaled = value * to_double(factors[scales[k / block]]);
    all.push_back(offsets.empty() ? scaled : scaled + to_double(factors[offsets[k / block]]));
  }
  return all;
}

std::string Decoding::summary() const {
  return text(code_bits, "-bit codes", counts() ? "" : " through a table", " in blocks of ", block,
              offsets.empty() ? "" : " with offsets");
}

}  // namespace tilewright::ir
