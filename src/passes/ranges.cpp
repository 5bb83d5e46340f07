#include "passes/ranges.h"

#include <bit>

#include "ir/access.h"
#include "support/support.h"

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

Ranges::Ranges(const Function& function) {
  walk(function.body, [&](const Op& op) {
    if (!(op.is<Map>() || op.is<Concat>()) || !is_integer(op.results[0]->dtype)) return;
    Interval whole = of(op.operands[0]);
    for (const Expr& operand : std::span(op.operands).subspan(1))
      whole = hull({whole.low, whole.high, of(operand).low, of(operand).high});
    tensors_[op.results[0]] = whole;
  });
}

Interval Ranges::of(const Expr& expr) const {
  return ranges_of(expr, tensors_).back().value_or(range_of(expr.dtype()));
}

std::vector<std::optional<Interval>> ranges_of(const Expr& expr, const std::map<Value, Interval>& known) {
  using Range = std::optional<Interval>;
  std::vector<Range> all;
  for (const Node& node : expr.nodes) {
    // An absent lookup makes either of the first two 0.
    const Match range{
        [&](const Iota& x) {
          return fits(bounds(x.index), node.dtype) && !has_lookup(x.index) ? bounds(x.index) : Range{};
        },
        [&](const Element& x) {
          return known.contains(x.value) && guards(x).empty() ? known.at(x.value) : Range{};
        },
        [&](const Scalar& x) { return Range{{to_integer(x), to_integer(x)}}; },
        [&](const Apply& x) {
          std::vector<Interval> operands;
          for (const int at : x.used()) operands.push_back(all[at].value_or(range_of(expr.nodes[at].dtype)));
          return range_of(x.fn, node.dtype, operands);
        },
    };
    all.push_back(is_float(node.dtype) ? Range{} : std::visit(range, node.what));
  }
  return all;
}

}  // namespace tilewright::passes
