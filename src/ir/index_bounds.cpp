// What values an Index can take.
#include <algorithm>

#include "ir/polynomial.h"

namespace tilewright::ir {
namespace {

constexpr int64_t kLowest = Interval{}.low;
constexpr int64_t kHighest = Interval{}.high;

bool is_infinite(int64_t x) { return x == kLowest || x == kHighest; }

int64_t saturating_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &product)) {
    return (a < 0) != (b < 0) ? kLowest : kHighest;
  }
  return product;
}

Interval add(Interval a, Interval b) {
  Interval sum;
  if (a.low == kLowest || b.low == kLowest || __builtin_add_overflow(a.low, b.low, &sum.low))
    sum.low = kLowest;
  if (a.high == kHighest || b.high == kHighest || __builtin_add_overflow(a.high, b.high, &sum.high)) {
    sum.high = kHighest;
  }
  return sum;
}

Interval multiply(Interval a, Interval b) {
  const auto [low, high] = std::minmax({saturating_mul(a.low, b.low), saturating_mul(a.low, b.high),
                                        saturating_mul(a.high, b.low), saturating_mul(a.high, b.high)});
  return {low, high};
}

Interval divide(Interval a, Interval b) {
  if (b.low < 0) return {};
  if (b.low == 0 || b.low != b.high) return {std::min<int64_t>(a.low, 0), std::max<int64_t>(a.high, 0)};
  return {a.low == kLowest ? kLowest : floor_quotient(a.low, b.low),
          a.high == kHighest ? kHighest : floor_quotient(a.high, b.low)};
}

// Expressions that are no less than an atom, one step simpler than it.
std::vector<Index> ceilings(const Atom& atom) {
  if (atom.limit) return {*atom.limit - 1};
  if (atom.kind == Atom::Kind::Min) return atom.operands;
  if (atom.kind == Atom::Kind::Mod && bounds(atom.operands[1]).low > 0) return {atom.operands[1] - 1};
  if (atom.kind != Atom::Kind::Product) return {};
  if (std::ranges::any_of(atom.operands, [](const Index& x) { return bounds(x).low < 0; })) return {};
  std::vector<Index> all;
  for (size_t i = 0; i < atom.operands.size(); ++i) {
    for (const Index& ceiling : ceilings(*terms(atom.operands[i])[0].atom)) {
      std::vector<Index> operands = atom.operands;
      operands[i] = ceiling;
      all.push_back(product(operands));
    }
  }
  return all;
}

// Intervals alone miss that i < n or min(n, 4) <= n. So replace one term at a time by a bound on it, in the
// hope that it cancels. The search is cut short after `steps`.
bool provably_non_negative(const Index& x, int& steps) {
  const Interval range = bounds(x);
  if (range.low >= 0) return true;
  if (range.high < 0) return false;
  for (const Term& term : terms(x)) {
    const Atom& atom = *term.atom;
    const auto holds_with = [&](const Index& value) {
      if (steps == 0) return false;
      --steps;
      return provably_non_negative(x - from_term(term) + value * term.factor, steps);
    };
    if (atom.kind == (term.factor > 0 ? Atom::Kind::Min : Atom::Kind::Max)) {
      return std::ranges::all_of(atom.operands, holds_with);
    }
    if (term.factor > 0 && atom.kind == Atom::Kind::Max && std::ranges::any_of(atom.operands, holds_with))
      return true;
    if (term.factor < 0 && std::ranges::any_of(ceilings(atom), holds_with)) return true;
  }
  return false;
}

}  // namespace

Interval atom_bounds(Atom::Kind kind, std::span<const Index> operands) {
  Interval a = bounds(operands[0]);
  const Interval b = bounds(operands[1]);
  switch (kind) {
    case Atom::Kind::Div: return divide(a, b);
    case Atom::Kind::Mod:
      if (b.low < 0) return {};
      return {0, b.high == kHighest ? kHighest : std::max<int64_t>(b.high - 1, 0)};
    case Atom::Kind::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::Kind::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default:
      for (const Index& factor : operands.subspan(1)) a = multiply(a, bounds(factor));
      return a;
  }
}

Interval bounds(const Index& index) {
  Interval range{offset(index), offset(index)};
  for (const Term& term : terms(index))
    range = add(range, multiply(term.atom->bounds, {term.factor, term.factor}));
  return range;
}

bool provably_at_most(const Index& a, const Index& b) {
  const Interval left = bounds(a);
  if (left.high != kHighest && left.high <= bounds(b).low) return true;
  if (a.constant() && b.constant()) return offset(a) <= offset(b);
  // A huge constant, such as an open slice's end, would make the difference wrap.
  constexpr int64_t kHuge = int64_t{1} << 61;
  if (std::max(offset(a), offset(b)) > kHuge || std::min(offset(a), offset(b)) < -kHuge) return false;
  int steps = 32;
  return provably_non_negative(b - a, steps);
}

}  // namespace tilewright::ir
