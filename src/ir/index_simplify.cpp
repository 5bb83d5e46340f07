// The operations that a polynomial cannot absorb: quotients, remainders, minima and maxima. Each becomes an
// atom only after the rules here have taken out what they can.
#include <numeric>

#include "ir/polynomial.h"

namespace tilewright {
namespace {

using ir::Atom;
using ir::Term;

// x == quotient * divisor + rest
struct Split {
  Index quotient;
  Index rest;
};

std::optional<Index> divide_exactly(const Term& term, const Term& divisor) {
  if (ir::floor_remainder(term.factor, divisor.factor) != 0) return std::nullopt;
  std::vector<Index> left = ir::factors(term);
  for (const Index& factor : ir::factors(divisor)) {
    const auto found = std::find(left.begin(), left.end(), factor);
    if (found == left.end()) return std::nullopt;
    left.erase(found);
  }
  return ir::product(left) * ir::floor_quotient(term.factor, divisor.factor);
}

Split split(const Index& x, const Index& divisor) {
  Split parts{.rest = ir::offset(x)};
  const auto constant = divisor.constant();
  if (constant)
    parts = {ir::floor_quotient(ir::offset(x), *constant), ir::floor_remainder(ir::offset(x), *constant)};
  const bool monomial = ir::offset(divisor) == 0 && ir::terms(divisor).size() == 1;
  for (const Term& term : ir::terms(x)) {
    std::optional<Index> exact;
    if (monomial) {
      exact = divide_exactly(term, ir::terms(divisor)[0]);
    } else if (constant && term.factor % *constant == 0) {
      exact = ir::from_term({term.atom, term.factor / *constant});
    }
    if (exact) {
      parts.quotient = parts.quotient + *exact;
    } else {
      parts.rest = parts.rest + ir::from_term(term);
    }
  }
  return parts;
}

// x // divisor, if the bounds of x leave it only one value.
std::optional<int64_t> only_quotient(const Index& x, const Index& divisor) {
  if (const auto d = divisor.constant()) {
    const ir::Interval range = ir::bounds(x);
    if (range.low == ir::Interval{}.low || range.high == ir::Interval{}.high) return std::nullopt;
    const int64_t low = ir::floor_quotient(range.low, *d);
    return low == ir::floor_quotient(range.high, *d) ? std::optional(low) : std::nullopt;
  }
  return x == 0 || (ir::provably_at_most(0, x) && ir::provably_at_most(x, divisor - 1))
             ? std::optional<int64_t>(0)
             : std::nullopt;
}

// x == high * unit + low, where the unit divides the divisor and 0 <= low < unit: low cannot carry.
struct Digits {
  Index high;
  int64_t unit;
  Index low;
};

std::optional<Digits> find_digits(const Index& x, const Index& divisor) {
  const auto d = divisor.constant();
  if (!d) return std::nullopt;
  for (const Term& term : ir::terms(x)) {
    const int64_t unit = std::gcd(term.factor % *d, *d);
    if (unit == 1) continue;
    const Split parts = split(x, unit);
    if (const auto carry = only_quotient(parts.rest, unit)) {
      return Digits{parts.quotient + *carry, unit, parts.rest - Index(*carry) * unit};
    }
  }
  return std::nullopt;
}

// The atom in x == atom + offset, if it is of this kind and has a positive constant divisor.
const Atom* nested(const Index& x, Atom::Kind kind) {
  const auto all = ir::terms(x);
  if (all.size() != 1 || all[0].factor != 1 || all[0].atom->kind != kind) return nullptr;
  return all[0].atom->operands[1].constant().value_or(0) > 0 ? all[0].atom.get() : nullptr;
}

// Rules that negate or multiply constants skip those near the limits of int64, which would overflow.
bool is_moderate(const Index& x) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  return x.constant() && ir::offset(x) > -kLimit && ir::offset(x) < kLimit;
}

Index extremum(Atom::Kind kind, const Index& a, const Index& b) {
  if (ir::provably_at_most(a, b)) return kind == Atom::Kind::Min ? a : b;
  if (ir::provably_at_most(b, a)) return kind == Atom::Kind::Min ? b : a;
  return ir::compare(a, b) < 0 ? ir::make_atom(kind, {a, b}) : ir::make_atom(kind, {b, a});
}

}  // namespace

Index floor_div(const Index& a, const Index& b) {
  if (a.constant() && b.constant()) return ir::floor_quotient(ir::offset(a), ir::offset(b));
  if (b == 0) return 0;
  if (b.constant() && ir::offset(b) < 0) {
    return is_moderate(b) ? floor_div(-a, -b) : ir::make_atom(Atom::Kind::Div, {a, b});
  }
  const auto [quotient, rest] = split(a, b);
  if (const auto only = only_quotient(rest, b)) return quotient + *only;
  if (const auto digits = find_digits(rest, b)) {
    return quotient + floor_div(digits->high, ir::offset(b) / digits->unit);
  }
  const Atom* inner = nested(rest, Atom::Kind::Div);
  if (inner != nullptr && is_moderate(b) && is_moderate(inner->operands[1])) {
    return quotient +
           floor_div(inner->operands[0] + inner->operands[1] * ir::offset(rest), inner->operands[1] * b);
  }
  return quotient + ir::make_atom(Atom::Kind::Div, {rest, b});
}

Index floor_mod(const Index& a, const Index& b) {
  if (a.constant() && b.constant()) return ir::floor_remainder(ir::offset(a), ir::offset(b));
  if (b == 0) return 0;
  if (b.constant() && ir::offset(b) < 0) {
    return is_moderate(b) ? -floor_mod(-a, -b) : ir::make_atom(Atom::Kind::Mod, {a, b});
  }
  const Index rest = split(a, b).rest;
  if (const auto only = only_quotient(rest, b)) return rest - b * *only;
  if (const auto digits = find_digits(rest, b)) {
    return floor_mod(digits->high, ir::offset(b) / digits->unit) * digits->unit + digits->low;
  }
  const Atom* inner = nested(rest, Atom::Kind::Mod);
  if (inner != nullptr && b.constant() && ir::offset(inner->operands[1]) % ir::offset(b) == 0) {
    return floor_mod(inner->operands[0] + ir::offset(rest), b);
  }
  return ir::make_atom(Atom::Kind::Mod, {rest, b});
}

Index ceil_div(const Index& a, const Index& b) { return floor_div(a + b - 1, b); }

Index min(const Index& a, const Index& b) { return extremum(Atom::Kind::Min, a, b); }

Index max(const Index& a, const Index& b) { return extremum(Atom::Kind::Max, a, b); }

}  // namespace tilewright
