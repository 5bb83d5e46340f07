#include "passes/decoding/steps.h"

#include <bit>

#include "passes/ranges.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;
using Bits = std::vector<Bit>;

int width(DType dtype) { return dtype == DType::Bool ? 1 : 8 * item_size(dtype); }
bool has_sign_bit(DType dtype) { return traits(dtype).kind == DTypeKind::Signed; }
bool is_constant(const Bit& bit) { return bit.source == Bit::kConstant; }

Bit flipped(Bit bit, bool flips) {
  bit.flipped = bit.flipped != flips;
  return bit;
}

// `count` bits from `first` on, of a number that goes on in both directions.
Bits window(const Bits& bits, DType dtype, int64_t first, int count) {
  Bits result;
  for (int64_t i = first; i < first + count; ++i)
    result.push_back(i < 0 ? Bit{} : i < length(bits) ? bits[i] : has_sign_bit(dtype) ? bits.back() : Bit{});
  return result;
}

// One bit of a bitwise function, or of a sum that cannot carry.
std::optional<Bit> combined(Fn fn, Bit a, Bit b) {
  if (is_constant(a) && (!is_constant(b) || !a.flipped)) std::swap(a, b);
  if (!is_constant(b)) return std::nullopt;
  if (fn == Fn::BitXor) return flipped(a, b.flipped);
  if (fn == Fn::Add) return b.flipped ? std::nullopt : std::optional(a);
  return b.flipped == (fn == Fn::BitOr) ? b : a;
}

Interval range_of_bits(const Bits& bits, DType dtype) {
  if (is_float(dtype)) return {};
  int top = length(bits) - 1;
  while (has_sign_bit(dtype) && top > 0 && bits[top - 1] == bits[top]) --top;
  uint64_t low = 0;
  uint64_t high = 0;
  for (int i = 0; i <= top; ++i) {
    const bool is_negative = has_sign_bit(dtype) && i == top;
    const uint64_t weight = is_negative ? ~uint64_t{0} << i : uint64_t{1} << i;
    if (is_constant(bits[i]) ? bits[i].flipped : is_negative) low += weight;
    if (is_constant(bits[i]) ? bits[i].flipped : !is_negative) high += weight;
  }
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

}  // namespace

int StepBuilder::add(Step step) {
  const auto [entry, is_new] = known_.try_emplace(step, length(steps_));
  if (is_new) {
    facts_.push_back(find_facts(step));
    steps_.push_back(std::move(step));
  }
  return entry->second;
}

StepBuilder::Facts StepBuilder::find_facts(const Step& step) const {
  Facts facts{.range = range_of(step.dtype), .reads_table = step.table >= 0};
  const auto depend = [&](const Bit& bit) {
    const Bit input{bit.source, bit.position};
    if (!is_constant(bit) && !contains(facts.inputs, input)) facts.inputs.push_back(input);
  };
  std::ranges::for_each(step.bits, depend);
  std::vector<Interval> ranges;
  for (const int operand : step.operands) {
    std::ranges::for_each(facts_[operand].inputs, depend);
    ranges.push_back(facts_[operand].range);
    facts.reads_table = facts.reads_table || facts_[operand].reads_table;
  }
  if (is_float(step.dtype)) return facts;
  if (step.kind == Step::Kind::Bits) facts.range = range_of_bits(step.bits, step.dtype);
  if (!step.scalars.empty()) {
    const auto [least, most] = std::ranges::minmax(step.scalars, {}, to_integer);
    facts.range = {to_integer(least), to_integer(most)};
  }
  if (step.kind == Step::Kind::Apply) {
    const std::optional<Interval> range = range_of(step.fn, step.dtype, ranges);
    std::tie(facts.range, facts.wraps) = std::pair(range.value_or(facts.range), !range);
  }
  return facts;
}

const Scalar* StepBuilder::value(int step) const {
  return steps_[step].kind == Step::Kind::Constant ? steps_[step].scalars.data() : nullptr;
}

int StepBuilder::constant(Scalar value) { return add({.dtype = value.dtype, .scalars = {value}}); }

int StepBuilder::item(int source, DType dtype) {
  if (dtype == DType::Bool)  // any byte but 0 is true
    return apply(Fn::Convert, dtype, {item(source, DType::UInt8)});
  Bits bits;
  for (int i = 0; i < width(dtype); ++i) bits.push_back({source, i});
  return from_bits(dtype, std::move(bits));
}

int StepBuilder::from_bits(DType dtype, Bits bits) {
  const Step step{.kind = Step::Kind::Bits, .dtype = dtype, .bits = std::move(bits)};
  return std::ranges::all_of(step.bits, is_constant) ? constant(evaluate({&step, 1}, {})[0]) : add(step);
}

std::optional<Bits> StepBuilder::bits_of(int step) const {
  if (steps_[step].kind == Step::Kind::Bits) return steps_[step].bits;
  if (value(step) == nullptr) return std::nullopt;
  Bits bits(width(steps_[step].dtype));
  for (size_t i = 0; i < bits.size(); ++i) bits[i].flipped = (value(step)->bits >> i & 1) != 0;
  return bits;
}

std::optional<Bits> StepBuilder::moved_bits(Fn fn, DType dtype, const std::vector<int>& operands) const {
  const DType from = steps_[operands[0]].dtype;
  std::optional<Bits> a = bits_of(operands.front());
  if (fn == Fn::Bitcast) return a;
  const std::optional<Bits> b = bits_of(operands.back());
  if (!a || !b || is_float(from) || is_float(dtype)) return std::nullopt;
  if (fn == Fn::Convert)
    return dtype == DType::Bool ? std::nullopt : std::optional(window(*a, from, 0, width(dtype)));
  if (fn == Fn::BitNot || fn == Fn::BitAnd || fn == Fn::BitOr || fn == Fn::BitXor || fn == Fn::Add) {
    for (size_t i = 0; i < a->size(); ++i) {
      const auto bit = fn == Fn::BitNot ? flipped((*a)[i], true) : combined(fn, (*a)[i], (*b)[i]);
      if (!bit) return std::nullopt;
      (*a)[i] = *bit;
    }
    return a;
  }
  const int64_t by = value(operands.back()) != nullptr ? to_integer(*value(operands.back())) : -1;
  if (by < 0) return std::nullopt;
  if (fn == Fn::ShiftLeft) return window(*a, dtype, -std::min<int64_t>(by, 64), width(dtype));
  if (fn == Fn::ShiftRight) return window(*a, dtype, std::min<int64_t>(by, 64), width(dtype));
  if (!std::has_single_bit(static_cast<uint64_t>(by))) return std::nullopt;
  const int shift = std::countr_zero(static_cast<uint64_t>(by));
  if (fn == Fn::Mul) return window(*a, dtype, -shift, width(dtype));
  if (fn == Fn::FloorDivide) return window(*a, dtype, shift, width(dtype));
  if (fn != Fn::Remainder) return std::nullopt;
  std::fill(a->begin() + shift, a->end(), Bit{});
  return a;
}

int StepBuilder::apply(Fn fn, DType dtype, std::vector<int> operands) {
  if (fn == Fn::Convert && steps_[operands[0]].dtype == dtype) return operands[0];
  if (fn == Fn::Where && value(operands[0]) != nullptr)
    return operands[value(operands[0])->bits != 0 ? 1 : 2];
  std::vector<Scalar> values;
  for (const int operand : operands) {
    if (value(operand) != nullptr) values.push_back(*value(operand));
  }
  if (values.size() == operands.size()) return constant(evaluate(fn, values, dtype));
  if (fn == Fn::Mul && value(operands[0]) != nullptr) std::swap(operands[0], operands[1]);
  if (fn == Fn::Mul && !values.empty() && values[0] == from_integer(dtype, 1)) return operands[0];
  if (std::optional<Bits> bits = moved_bits(fn, dtype, operands)) return from_bits(dtype, std::move(*bits));
  return add({.kind = Step::Kind::Apply, .dtype = dtype, .fn = fn, .operands = std::move(operands)});
}

int StepBuilder::look_up(int index, std::vector<Scalar> items) {
  if (value(index) != nullptr) return constant(items.at(to_integer(*value(index))));
  const DType dtype = items[0].dtype;
  return add({.kind = Step::Kind::LookUp, .dtype = dtype, .operands = {index}, .scalars = std::move(items)});
}

int StepBuilder::look_up(int index, int table, DType dtype) {
  return add({.kind = Step::Kind::LookUp, .dtype = dtype, .operands = {index}, .table = table});
}

std::vector<Step> StepBuilder::extract(std::span<int> roots, const std::function<Bit(Bit)>& rename) const {
  std::vector<Step> list;
  std::map<int, int> numbers;
  const std::function<int(int)> copy = [&](int number) {
    if (const auto known = numbers.find(number); known != numbers.end()) return known->second;
    Step step = steps_[number];
    for (int& operand : step.operands) operand = copy(operand);
    const auto is_wide = [&](int operand) { return item_size(list[operand].dtype) == 8; };
    if (step.dtype == DType::Int64 && fits(facts_[number].range, DType::Int32) && step.table < 0 &&
        std::ranges::none_of(step.operands, is_wide)) {
      step.dtype = DType::Int32;
      step.bits.resize(std::min<size_t>(step.bits.size(), 32));
      for (Scalar& scalar : step.scalars) scalar = convert(scalar, DType::Int32);
    }
    for (Bit& bit : step.bits) {
      if (!is_constant(bit)) bit = flipped(rename({bit.source, bit.position}), bit.flipped);
    }
    list.push_back(std::move(step));
    return numbers[number] = length(list) - 1;
  };
  for (int& root : roots) root = copy(root);
  return list;
}

}  // namespace tilewright::passes
