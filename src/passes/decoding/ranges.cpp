#include "passes/decoding/ranges.h"

#include <bit>

namespace tilewright::passes {
namespace {

using namespace ir;

// So that no arithmetic here overflows.
bool is_small(Interval range) { return fits(range, DType::Int32); }

Interval hull(std::initializer_list<int64_t> values) { return {std::min(values), std::max(values)}; }

std::optional<Interval> unwrapped(Fn fn, Interval a, Interval b) {
  if (fn == Fn::Convert) return a;
  if (fn == Fn::BitAnd && (a.low >= 0 || b.low >= 0))
    return Interval{0, std::min(a.low >= 0 ? a.high : b.high, b.low >= 0 ? b.high : a.high)};
  if (fn == Fn::Remainder && b.low > 0) return Interval{0, b.high - 1};
  if (fn == Fn::Minimum) return Interval{std::min(a.low, b.low), std::min(a.high, b.high)};
  if (fn == Fn::Maximum) return Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
  if (!is_small(a) || !is_small(b)) return std::nullopt;
  switch (fn) {
    case Fn::Add: return Interval{a.low + b.low, a.high + b.high};
    case Fn::Sub: return Interval{a.low - b.high, a.high - b.low};
    case Fn::Neg: return Interval{-a.high, -a.low};
    case Fn::Mul: return hull({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    default: break;
  }
  if (a.low < 0 || b.low < 0) return std::nullopt;
  if (fn == Fn::BitOr || fn == Fn::BitXor)
    return Interval{0, (int64_t{1} << std::bit_width(static_cast<uint64_t>(a.high | b.high))) - 1};
  if (fn == Fn::ShiftRight) return Interval{0, a.high >> std::min<int64_t>(b.low, 63)};
  if (fn == Fn::ShiftLeft && b.high < 32) return Interval{0, a.high << b.high};
  if (fn == Fn::FloorDivide) return Interval{0, a.high / std::max<int64_t>(b.low, 1)};
  return std::nullopt;
}

}  // namespace

Interval range_of(DType dtype) {
  return is_float(dtype) ? Interval{} : Interval{to_integer(lowest(dtype)), to_integer(highest(dtype))};
}

bool fits(Interval range, DType dtype) {
  return range_of(dtype).low <= range.low && range.high <= range_of(dtype).high;
}

std::optional<Interval> range_of(Fn fn, DType dtype, std::span<const Interval> operands) {
  if (!is_integer(dtype)) return std::nullopt;
  if (fn == Fn::Where) return hull({operands[1].low, operands[1].high, operands[2].low, operands[2].high});
  const std::optional<Interval> range = unwrapped(fn, operands.front(), operands.back());
  return range && fits(*range, dtype) ? range : std::nullopt;
}

}  // namespace tilewright::passes
