#include "passes/tiling/mask_bounds.h"

#include <bit>
#include <cmath>

#include "passes/positions.h"
#include "passes/ranges.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// The values of a number in a tile. A float's lie between these integers.
struct Extremes {
  Index low;
  Index high;
  double size = 0;  // no bound is further from 0, so that arithmetic on them cannot overflow
  Index doubt = 0;  // if this is positive, a value has wrapped or is too large, and nothing is known
  std::optional<Index> exact;  // the value itself, if it is linear in the axes
};

// Whether `index` has `var` only within quotients by dozens or more.
bool is_in_long_blocks(const Index& index, const Index& var) {
  constexpr int64_t kLongBlock = 32;
  return std::ranges::all_of(terms(index), [&](const Term& term) {
    const Atom& atom = *term.atom;
    if (atom.kind == Atom::Kind::Div) return atom.operands[1].constant().value_or(0) >= kLongBlock;
    if (atom.kind == Atom::Kind::Symbol) return atom.id != symbol_id(var);
    return std::ranges::all_of(atom.operands,
                               [&](const Index& part) { return is_in_long_blocks(part, var); });
  });
}

class MaskAnalysis {
 public:
  MaskAnalysis(const Expr& mask, const Op& reduction, const Window& spans, const MaskReader& reader)
      : mask_(mask), reader_(reader), extremes_(mask.nodes.size()) {
    std::vector<Index> vars;
    for (size_t a = 0; a < spans.size(); ++a) {
      const Axis& axis = reduction.axes[a];
      if (spans[a].extent == 1) fixed_.set(axis.var, spans[a].origin);
      if (spans[a].extent == 1) continue;
      ranges_.push_back({axis.var, spans[a].origin, spans[a].origin + spans[a].extent - 1});
      reduced_ |= (axis.role != Role::Free ? 1U : 0U) << vars.size();
      vars.push_back(axis.var);
    }
    for (const Node& node : mask.nodes) facts_.push_back(facts_of(node, vars));
  }

  MaskBounds run() {
    result_.may_keep = may_be(length(mask_.nodes) - 1, true);
    return result_;
  }

 private:
  struct Facts {
    uint32_t axes = 0;  // a bit for each that it changes along
    bool has_data = false;
    bool is_coarse = true;  // it changes only from block to block of a table, if at all
  };

  [[nodiscard]] Facts facts_of(const Node& node, const std::vector<Index>& vars) const {
    Facts facts{.has_data = std::holds_alternative<Element>(node.what)};
    if (const auto* apply = std::get_if<Apply>(&node.what)) {
      for (const int operand : apply->used())
        facts = {facts.axes | facts_[operand].axes, facts.has_data || facts_[operand].has_data,
                 facts.is_coarse && facts_[operand].is_coarse};
      return facts;
    }
    Expr{{node}}.for_each_index([&](const Index& index) {
      facts.has_data = facts.has_data || has_lookup(index);
      for (size_t a = 0; a < vars.size(); ++a) {
        if (!depends_on(index, vars[a])) continue;
        facts.axes |= 1U << a;
        facts.is_coarse = facts.is_coarse && facts.has_data && is_in_long_blocks(index, vars[a]);
      }
    });
    return facts;
  }

  [[nodiscard]] bool is_thin(int node) const {
    const Facts& facts = facts_[node];
    return facts.is_coarse || (facts.axes & reduced_) == 0 || (facts.axes & ~reduced_) == 0;
  }

  std::optional<Index> measured(int node, Fn combine) {
    result_.needs_data = result_.needs_data || (is_thin(node) && !reader_.measure);
    if (!is_thin(node) || !reader_.measure) return std::nullopt;
    ExprBuilder b;
    const int value = b.splice({{mask_.nodes.begin(), mask_.nodes.begin() + node + 1}});
    const DType dtype = b.dtype(value) == DType::Int64 ? DType::Int64 : DType::Int32;
    return reader_.measure(b.finish(b.convert(value, dtype)), combine);
  }

  // ---- Conditions. An answer is positive if the condition may have the value `truth` somewhere in the tile.

  Index may_be(int node, bool truth) {
    const auto* apply = --steps_ < 0 ? nullptr : std::get_if<Apply>(&mask_.nodes[node].what);
    if (apply != nullptr && mask_.nodes[apply->operands[0]].dtype == DType::Bool) {
      const auto [a, b, c] = apply->operands;
      if (apply->fn == Fn::BitNot) return may_be(a, !truth);
      if (apply->fn == Fn::BitAnd || apply->fn == Fn::BitOr) {
        const Index first = may_be(a, truth);
        const Index second = may_be(b, truth);
        return (apply->fn == Fn::BitAnd) == truth ? min(first, second) : max(first, second);
      }
    }
    const bool is_varied_data = facts_[node].has_data && is_thin(node) && !has_steady_data(node);
    if (apply != nullptr && info(apply->fn).domain == Domain::Comparison && !is_varied_data) {
      if (const std::optional<Index> answer = may_compare(*apply, truth); answer && !is_long(*answer))
        return *answer;
    }
    if (const auto found = measured(node, truth ? Fn::Maximum : Fn::Minimum))
      return truth ? *found : 1 - *found;
    result_.is_rough = result_.is_rough || !is_thin(node);
    return 1;
  }

  // Whether all the data that it reads are the same for the whole tile.
  [[nodiscard]] bool has_steady_data(int node) const {
    const auto* apply = std::get_if<Apply>(&mask_.nodes[node].what);
    if (!facts_[node].has_data || facts_[node].axes == 0) return true;
    return apply != nullptr && std::ranges::all_of(apply->used(), [&](int operand) {
             return !facts_[operand].has_data || facts_[operand].axes == 0;
           });
  }

  std::optional<Index> may_compare(const Apply& apply, bool truth) {
    const auto [left, right, none] = apply.operands;
    const std::optional<Extremes> a = extremes(left);
    const std::optional<Extremes> b = a ? extremes(right) : std::nullopt;
    const std::optional<Extremes> difference = b ? sum(*a, negated(*b)) : std::nullopt;
    if (!difference) return std::nullopt;
    const auto& [low, high, size, doubt, exact] = *difference;
    const bool is_equality = apply.fn == Fn::Equal || apply.fn == Fn::NotEqual;
    const bool is_shared = (facts_[left].axes & facts_[right].axes) != 0;
    const bool has_data = facts_[left].has_data || facts_[right].has_data;
    result_.is_rough = result_.is_rough || (has_data && !exact && (is_equality || is_shared));
    Index answer;
    if (!is_equality) {
      const int64_t tie = (apply.fn == Fn::LessEqual) == truth ? 1 : 0;
      answer = (truth ? -low : high) + tie;
    } else {
      answer = (apply.fn == Fn::Equal) == truth ? min(1 - low, high + 1) : max(-low, high);
    }
    return doubt == 0 ? answer : max(answer, doubt);
  }

  // ---- Numbers.

  std::optional<Extremes> extremes(int node) {
    auto& [is_known, found] = extremes_[node];
    if (is_known) return found;
    is_known = true;
    const Node& own = mask_.nodes[node];
    const bool is_worked_out = facts_[node].axes == 0 || !facts_[node].has_data || !is_thin(node) ||
                               !is_integer(own.dtype) || has_steady_data(node);
    if (is_worked_out) {
      found = std::visit(Match{
                             [&](const Scalar& x) { return of_constant(x); },
                             [&](const Iota& x) { return of_position(x.index); },
                             [&](const Element& x) { return of_element(node, x); },
                             [&](const Apply& x) { return within(of_result(x, own.dtype), own.dtype); },
                         },
                         own.what);
    }
    if (found && (is_long(found->low) || is_long(found->high) || is_long(found->doubt))) found.reset();
    if (found || !is_integer(own.dtype)) return found;
    const std::optional<Index> low = measured(node, Fn::Minimum);
    const std::optional<Index> high = low && facts_[node].axes != 0 ? measured(node, Fn::Maximum) : low;
    if (low && high) found = of_data(*low, *high);
    return found;
  }

  static std::optional<Extremes> of_constant(Scalar x) {
    const double value = to_double(x);
    if (!(std::abs(value) <= kLargestModerate)) return std::nullopt;
    Extremes found{static_cast<int64_t>(std::floor(value)), static_cast<int64_t>(std::ceil(value)),
                   std::abs(value) + 1};
    if (found.low == found.high) found.exact = found.low;
    return found;
  }

  static Extremes of_data(const Index& low, const Index& high) {
    const auto clamped = [](const Index& x) { return min(max(x, -kLargestModerate), kLargestModerate); };
    const Index doubt = max(max(high, 0) - kLargestModerate, -kLargestModerate - min(low, 0));
    Extremes found{clamped(low), clamped(high), kLargestModerate, provably_at_most(doubt, 0) ? 0 : doubt};
    if (low == high) found.exact = found.low;
    return found;
  }

  [[nodiscard]] std::optional<Extremes> of_linear(const Index& value, double size, const Index& doubt) const {
    constexpr double kLargest = 0x1p60;
    const std::optional<Index> low = size <= kLargest ? least(value, ranges_) : std::nullopt;
    const std::optional<Index> high = low ? greatest(value, ranges_) : std::nullopt;
    return low && high ? std::optional(Extremes{*low, *high, size, doubt, value}) : std::nullopt;
  }

  // No real size comes near kLargestModerate, but an integer argument may.
  [[nodiscard]] std::optional<Extremes> of_position(const Index& index) const {
    if (has_lookup(index) || !is_moderate(index)) return std::nullopt;
    Substitution clamp = fixed_;
    Index doubt = 0;
    clamp.on_symbol = [&](const Atom& atom) -> std::optional<Index> {
      if (atom.bounds.low >= 0) return std::nullopt;
      const Index symbol = from_term({std::make_shared<Atom>(atom), 1});
      const Extremes value = of_data(symbol, symbol);
      doubt = max(doubt, value.doubt);
      return value.low;
    };
    const Index value = clamp(index);
    double size = 1;
    for (const Term& term : terms(index)) size += std::abs(static_cast<double>(term.factor));
    return of_linear(value, size * kLargestModerate, doubt);
  }

  std::optional<Extremes> of_element(int node, const Element& element) {
    const DType dtype = element.value->dtype;
    if (!is_integer(dtype) || facts_[node].axes != 0 || element.value->space != Space::Buffer ||
        has_lookup(element) || !reader_.looks_up || (dtype == DType::Int64 && !reader_.measure))
      return std::nullopt;
    const Index value = lookup({element.value, fixed_(element.at)}, range_of(dtype));
    return of_data(value, value);
  }

  // An integer outside its type's range has wrapped, and a float may have been rounded past its bounds.
  static std::optional<Extremes> within(std::optional<Extremes> found, DType dtype) {
    if (!found || dtype == DType::Int64) return found;
    if (dtype == DType::Bool || is_storage(dtype)) return std::nullopt;
    constexpr int64_t kExact = 1 << 24;
    const Interval range = is_float(dtype) ? Interval{-kExact, kExact} : range_of(dtype);
    const Index outside = max(found->high - range.high, range.low - found->low);
    if (!provably_at_most(outside, 0)) found->doubt = max(found->doubt, outside);
    return found;
  }

  static Extremes negated(const Extremes& x) {
    return {-x.high, -x.low, x.size, x.doubt, x.exact ? std::optional(-*x.exact) : std::nullopt};
  }

  static std::optional<Extremes> moderate(Extremes x) {
    constexpr double kLargest = 0x1p60;
    return x.size <= kLargest ? std::optional(std::move(x)) : std::nullopt;
  }

  [[nodiscard]] std::optional<Extremes> sum(const Extremes& a, const Extremes& b) const {
    const Index doubt = max(a.doubt, b.doubt);
    if (a.exact && b.exact) return of_linear(*a.exact + *b.exact, a.size + b.size, doubt);
    return moderate({a.low + b.low, a.high + b.high, a.size + b.size, doubt});
  }

  static std::optional<Extremes> multiple(const Extremes& x, int64_t factor) {
    if (factor < 0) return multiple(negated(x), -factor);
    std::optional<Extremes> found = moderate({0, 0, x.size * static_cast<double>(factor), x.doubt});
    if (!found) return found;
    std::tie(found->low, found->high) = std::pair(x.low * factor, x.high * factor);
    if (x.exact) found->exact = *x.exact * factor;
    return found;
  }

  // The divisor is the same for the whole tile.
  static Extremes divided(const Extremes& x, const Extremes& by, bool gives_rest) {
    const Index divisor = max(by.low, 1);
    const Index doubt = max(max(x.doubt, by.doubt), provably_at_most(1, by.low) ? 0 : 1 - by.low);
    const Index low = floor_div(x.low, divisor);
    const Index high = floor_div(x.high, divisor);
    if (!gives_rest) return {low, high, x.size, doubt};
    // The remainders rise with x, unless it passes a multiple.
    const Index passes = min(high - low, 1) * divisor;
    return {max(floor_mod(x.low, divisor) - passes, 0), min(floor_mod(x.high, divisor) + passes, divisor - 1),
            by.size, doubt};
  }

  std::optional<Extremes> of_result(const Apply& apply, DType dtype) {
    const bool chooses = apply.fn == Fn::Where;
    const int first = apply.operands[chooses ? 1 : 0];
    if (apply.fn == Fn::Convert && mask_.nodes[first].dtype == DType::Bool) return Extremes{0, 1, 1};
    std::optional<Extremes> a = extremes(first);
    const std::optional<Extremes> b = a ? extremes(apply.used().back()) : std::nullopt;
    if (!a || !b) return std::nullopt;
    const auto between = [&](const Index& low, const Index& high) {
      return Extremes{low, high, std::max(a->size, b->size), max(a->doubt, b->doubt)};
    };
    const bool is_steady = b->low == b->high && is_integer(dtype);
    const int64_t constant = is_steady && b->doubt == 0 ? b->low.constant().value_or(0) : 0;
    const auto power = [](int64_t value) { return Extremes{value, value, static_cast<double>(value)}; };
    constexpr int64_t kLongestShift = 20;
    switch (apply.fn) {
      case Fn::Convert:
      case Fn::Floor:
      case Fn::Ceil:
      case Fn::Round: return a;
      case Fn::Add: return sum(*a, *b);
      case Fn::Sub: return sum(*a, negated(*b));
      case Fn::Neg: return negated(*a);
      case Fn::Abs: return between(max(max(a->low, -a->high), 0), max(-a->low, a->high));
      case Fn::Relu: return between(max(a->low, 0), max(a->high, 0));
      case Fn::Minimum: return between(min(a->low, b->low), min(a->high, b->high));
      case Fn::Maximum: return between(max(a->low, b->low), max(a->high, b->high));
      case Fn::Where: return between(min(a->low, b->low), max(a->high, b->high));
      case Fn::Mul:
        for (const auto& [x, factor] : {std::pair(*a, *b), std::pair(*b, *a)}) {
          if (factor.low.constant() && factor.low == factor.high && factor.doubt == 0)
            return multiple(x, offset(factor.low));
        }
        return std::nullopt;
      case Fn::FloorDivide:
      case Fn::Remainder:
        return is_steady ? std::optional(divided(*a, *b, apply.fn == Fn::Remainder)) : std::nullopt;
      case Fn::BitAnd:
        if (constant <= 0 || !std::has_single_bit(static_cast<uint64_t>(constant) + 1)) return std::nullopt;
        return divided(*a, power(constant + 1), true);
      case Fn::ShiftLeft:
      case Fn::ShiftRight:
        if (constant <= 0 || constant > kLongestShift) return std::nullopt;
        if (apply.fn == Fn::ShiftLeft) return multiple(*a, int64_t{1} << constant);
        return divided(*a, power(int64_t{1} << constant), false);
      default: return std::nullopt;
    }
  }

  const Expr& mask_;
  const MaskReader& reader_;
  std::vector<SymbolRange> ranges_;
  Substitution fixed_;  // the axes of one point
  uint32_t reduced_ = 0;
  std::vector<Facts> facts_;
  std::vector<std::pair<bool, std::optional<Extremes>>> extremes_;  // whether they are known, and what
  MaskBounds result_;
  int steps_ = 200;  // formulas share nodes, and this walks their conditions as trees
};

}  // namespace

MaskBounds bound_mask(const Mask& mask, const Op& reduction, const Window& spans, const MaskReader& reader) {
  return MaskAnalysis(mask.kept, reduction, spans, reader).run();
}

std::optional<Index> count_in_view(const Index& in_view, const Index& number) {
  if (const auto step = slope(in_view, number); step && step->constant().value_or(0) < 0)
    return ceil_div(in_view - number * *step, -*step);
  // A clamp does not affect the sign if its other operand is always positive (minimum) or never positive
  // (maximum).
  const std::span<const Term> parts = terms(in_view);
  if (parts.size() != 1 || parts[0].factor != 1) return std::nullopt;
  const Atom& clamp = *parts[0].atom;
  for (size_t side = 0; side < 2 && (clamp.kind == Atom::Kind::Min || clamp.kind == Atom::Kind::Max);
       ++side) {
    const Index other = clamp.operands[side] + offset(in_view);
    if (clamp.kind == Atom::Kind::Min ? provably_at_most(1, other) : provably_at_most(other, 0))
      return count_in_view(clamp.operands[1 - side] + offset(in_view), number);
  }
  return std::nullopt;
}

}  // namespace tilewright::passes
