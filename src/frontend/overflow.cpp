#include "frontend/overflow.h"

#include <cmath>

namespace tilewright::frontend {
namespace {

using ir::Atom;
using ir::Fn;
using ir::Term;

constexpr int64_t kHighest = ir::Interval{}.high;
constexpr int64_t kLowest = ir::Interval{}.low;

bool is_small(double x) { return std::abs(x) <= 0x1p32; }

// Bounds that cannot themselves overflow.
struct Reach {
  double low;
  double high;

  [[nodiscard]] double magnitude() const { return std::max(-low, high); }
  [[nodiscard]] bool fits() const { return magnitude() < 0x1.ffffp62; }  // with room for rounding

  friend Reach operator+(Reach a, Reach b) { return {a.low + b.low, a.high + b.high}; }
  friend Reach operator*(Reach a, Reach b) {
    const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    return {low, high};
  }
};

Reach exactly(int64_t x) { return {static_cast<double>(x), static_cast<double>(x)}; }
Reach reach(const Index& x);

Reach reach(const Atom& atom) {
  const Reach stated{static_cast<double>(atom.bounds.low), static_cast<double>(atom.bounds.high)};
  if (atom.operands.empty() || atom.array) {
    if (stated.low < 0) return stated;
    // Such a symbol is a size, or else a counter.
    const double most = atom.limit ? reach(*atom.limit).high : static_cast<double>(runtime::kMaxElements);
    return {stated.low, std::min(stated.high, most)};
  }
  Reach a = reach(atom.operands[0]);
  const Reach b = reach(atom.operands[1]);
  switch (atom.kind) {
    case Atom::Kind::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::Kind::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Atom::Kind::Mod: return {std::min(b.low, 0.0), std::max(b.high, 0.0)};
    case Atom::Kind::Div:
      if (b.low < 0) return {-a.magnitude(), a.magnitude()};
      return {std::floor(std::min(a.low, 0.0) / std::max(b.low, 1.0)),
              std::max(a.high, 0.0) / std::max(b.low, 1.0)};
    default:
      for (const Index& factor : std::span(atom.operands).subspan(1)) a = a * reach(factor);
      return a;
  }
}

Reach reach(const Index& x) {
  Reach sum = exactly(ir::offset(x));
  for (const Term& term : ir::terms(x)) sum = sum + reach(*term.atom) * exactly(term.factor);
  return sum;
}

// Whether `x` has a symbol that may hold any int64, and that the call gives or else does not.
bool has_full_range(const Graph& graph, const Index& x, bool from_call) {
  bool found = false;
  ir::for_each_symbol(x, [&](const Atom& symbol) {
    found = found || (symbol.bounds.low == kLowest && graph.known_at_call(symbol) == from_call);
  });
  return found;
}

// Whether `x` only adds its data up, as a counter or a position does. Passes must be able to see that.
bool only_shifts_data(const Graph& graph, const Index& x) {
  return is_small(static_cast<double>(ir::offset(x))) &&
         std::ranges::all_of(ir::terms(x), [&](const Term& term) {
           const Index part = ir::from_term(term);
           return reach(part).magnitude() <= 0x1p63 ||
                  (term.atom->limit && !has_full_range(graph, part, false));
         });
}

// The greatest or least value of `x` in a call, if the call's integers give a close one.
std::optional<Index> extreme(const Graph& graph, const Index& x, bool greatest) {
  Index sum = ir::offset(x);
  for (const Term& term : ir::terms(x)) {
    const Index atom = ir::from_term({term.atom, 1});
    const bool up = greatest == (term.factor > 0);
    const double fixed = up ? reach(atom).high : reach(atom).low;
    const auto end = graph.known_at_call(atom) ? atom
                     : is_small(fixed)         ? static_cast<int64_t>(std::ceil(fixed))
                     : up && term.atom->limit  ? extreme(graph, *term.atom->limit - 1, true)
                     : up                      ? graph.ceiling(atom)
                                               : std::nullopt;
    if (!end) return std::nullopt;
    sum = sum + *end * term.factor;
  }
  return sum;
}

struct Ends {
  Index low;
  Index high;
};

// floor((a + b) / 2), or the same of a - b, neither of which can overflow.
Index half(Fn fn, const Index& a, const Index& b) {
  if (fn == Fn::Add) return floor_div(a, 2) + floor_div(b, 2) + min(floor_mod(a, 2), floor_mod(b, 2));
  return floor_div(a, 2) - floor_div(b, 2) - max(floor_mod(b, 2) - floor_mod(a, 2), 0);
}

// Positive for the one number that cannot be negated.
Index is_lowest(const Index& x) { return -kHighest - min(x, 0); }

// What must be at most zero for the result to fit. Each can be evaluated once the earlier ones hold.
std::vector<Index> conditions(Fn fn, const Ends& a, const Ends& b, const Reach& result) {
  constexpr int64_t kHalf = int64_t{1} << 62;
  std::vector<Index> all;
  if (fn == Fn::Mul) {
    const auto magnitude = [&](const Ends& x) {
      if (reach(x.low).low <= -0x1p63) all.push_back(is_lowest(x.low));
      return max(x.high, -x.low);
    };
    const auto [first, second] = a.high.constant() ? std::pair(b, a) : std::pair(a, b);
    const Index larger = magnitude(first);
    all.push_back(larger - floor_div(kHighest, max(magnitude(second), 1)));
    return all;
  }
  if (!Reach{0, result.high}.fits())
    all.push_back(max(half(fn, a.high, fn == Fn::Add ? b.high : b.low), 0) - (kHalf - 1));
  if (!Reach{result.low, 0}.fits())
    all.push_back(-kHalf - min(half(fn, a.low, fn == Fn::Add ? b.low : b.high), 0));
  return all;
}

Message overflows(std::string_view sign, const Index& a, const Index& b) {
  return say("integer overflow: ", a, sign, b, " does not fit in 64 bits");
}

// A negative constant divisor is simplified away by negating both operands.
void guard_division(Graph& graph, Fn fn, const Index& a, const Index& b) {
  if (reach(a).low > -0x1p63 || reach(b).low >= 0 || has_full_range(graph, a, false)) return;
  if (fn == Fn::Remainder && !b.constant()) return;
  const Index distance = min(max(b, -2), 0) + 1;  // from -1
  const Index condition = min(is_lowest(a), b.constant() ? 1 : 1 - max(distance, -distance));
  graph.require_no_overflow(condition, overflows(fn == Fn::Remainder ? " % " : " // ", a, b), false);
}

}  // namespace

Index as_compared(const Operation& op, const Index& x) {
  const auto data = std::ranges::count_if(ir::terms(x), [&](const Term& term) {
    return has_full_range(*op.graph(), ir::from_term(term), false);
  });
  return data > 1 || (data == 1 && ir::offset(x) != 0) ? op.let("wrapped", x, {}) : x;
}

Index guard_overflow(const Operation& op, Fn fn, const Index& a, const Index& b, const Index& result) {
  Graph& graph = *op.graph();
  if (fn == Fn::FloorDivide || fn == Fn::Remainder) guard_division(graph, fn, a, b);
  if (fn != Fn::Add && fn != Fn::Sub && fn != Fn::Mul) return result;

  const Reach exact =
      fn == Fn::Mul ? reach(a) * reach(b) : reach(a) + reach(b) * exactly(fn == Fn::Add ? 1 : -1);
  const bool cancels = fn != Fn::Mul && reach(result).fits() && is_small(exactly(ir::offset(a)).low) &&
                       is_small(exactly(ir::offset(b)).low);
  const int64_t neutral = fn == Fn::Mul ? 1 : 0;
  if (exact.fits() || cancels || b == neutral || (a == neutral && fn != Fn::Sub)) return result;
  if (has_full_range(graph, result, false))
    return only_shifts_data(graph, result) ? result : op.let("wrapped", result, {});

  // One test at the call serves every iteration of the loops. But a branch may be there to keep an argument
  // small, and a loop may end before the product of one grows large.
  const auto is_branch = [&](const auto& scope) { return scope != graph.scopes()[0] && !scope->is_loop; };
  const bool has_argument = has_full_range(graph, a, true) || has_full_range(graph, b, true);
  const std::array ends{extreme(graph, a, false), extreme(graph, a, true), extreme(graph, b, false),
                        extreme(graph, b, true)};
  const bool at_call = std::ranges::all_of(ends, &std::optional<Index>::has_value) &&
                       !(has_argument && (fn == Fn::Mul || std::ranges::any_of(graph.scopes(), is_branch)));
  const Ends left = at_call ? Ends{ends[0].value_or(a), ends[1].value_or(a)} : Ends{a, a};
  const Ends right = at_call ? Ends{ends[2].value_or(b), ends[3].value_or(b)} : Ends{b, b};
  const Message otherwise = overflows(fn == Fn::Add   ? " + "
                                      : fn == Fn::Sub ? " - "
                                                      : " * ",
                                      left.high, right.high);
  for (const Index& condition : conditions(fn, left, right, exact)) {
    if (condition.constant()) op.require(condition, otherwise);
    graph.require_no_overflow(condition, otherwise, at_call);
  }
  return result;
}

}  // namespace tilewright::frontend
