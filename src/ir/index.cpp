// Sums and products in canonical form; substitution and evaluation.
#include "ir/index.h"

#include "ir/polynomial.h"
#include "ir/value.h"
#include "support/support.h"

namespace tilewright::ir {
namespace {

template <class T>
int order(const T& a, const T& b) {
  return a < b ? -1 : (b < a ? 1 : 0);
}

int compare(const std::vector<Index>& a, const std::vector<Index>& b) {
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (const int c = ir::compare(a[i], b[i])) return c;
  }
  return order(a.size(), b.size());
}

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (a.array != b.array) return order(a.array->id, b.array->id);
  if (a.optional != b.optional) return order(a.optional, b.optional);
  return a.kind == Atom::Kind::Symbol ? order(a.id, b.id) : compare(a.operands, b.operands);
}

// a + scale * b
Index add_scaled(const Index& a, const Index& b, int64_t scale) {
  const auto left = terms(a);
  const auto right = terms(b);
  std::vector<Term> sum;
  sum.reserve(left.size() + right.size());
  size_t i = 0;
  for (const Term& term : right) {
    while (i < left.size() && compare(*left[i].atom, *term.atom) < 0) sum.push_back(left[i++]);
    int64_t factor = wrapping_mul(term.factor, scale);
    if (i < left.size() && compare(*left[i].atom, *term.atom) == 0) {
      factor = wrapping_add(factor, left[i++].factor);
    }
    if (factor != 0) sum.push_back({term.atom, factor});
  }
  sum.insert(sum.end(), left.begin() + static_cast<ptrdiff_t>(i), left.end());
  return Index::Access::make(wrapping_add(offset(a), wrapping_mul(offset(b), scale)), std::move(sum));
}

bool has_term(const Index& sum, const Term& term) {
  return std::ranges::any_of(terms(sum), [&](const Term& t) {
    return t.factor == term.factor && compare(*t.atom, *term.atom) == 0;
  });
}

// x // d * d + x % d is x. This is what makes a reshape of a reshape, or of a dense tile, linear again.
Index recombine(const Index& sum) {
  if (terms(sum).size() < 2) return sum;
  for (const Term& term : terms(sum)) {
    if (term.atom->kind != Atom::Kind::Mod) continue;
    const Index& x = term.atom->operands[0];
    const Index& d = term.atom->operands[1];
    const Index whole = floor_div(x, d) * d * term.factor;
    if (whole.constant() ||
        !std::ranges::all_of(terms(whole), [&](const Term& t) { return has_term(sum, t); })) {
      continue;
    }
    return recombine(add_scaled(add_scaled(add_scaled(sum, whole, -1), from_term(term), -1), x, term.factor));
  }
  return sum;
}

Index multiply(const Term& a, const Term& b) {
  std::vector<Index> all = factors(a);
  for (const Index& factor : factors(b)) all.push_back(factor);
  std::ranges::sort(all, IndexLess{});
  return add_scaled(0, make_atom(Atom::Kind::Product, std::move(all)), wrapping_mul(a.factor, b.factor));
}

template <class T>
T combine(Atom::Kind kind, const T& a, const T& b) {
  constexpr bool kSymbolic = std::is_same_v<T, Index>;
  using std::max, std::min;
  if (kind == Atom::Kind::Min) return min(a, b);
  if (kind == Atom::Kind::Max) return max(a, b);
  if constexpr (kSymbolic) {
    return kind == Atom::Kind::Product ? a * b : kind == Atom::Kind::Div ? floor_div(a, b) : floor_mod(a, b);
  } else {
    if (kind == Atom::Kind::Product) return wrapping_mul(a, b);
    return kind == Atom::Kind::Div ? floor_quotient(a, b) : floor_remainder(a, b);
  }
}

}  // namespace

int64_t offset(const Index& index) { return Index::Access::offset(index); }
std::span<const Term> terms(const Index& index) { return Index::Access::terms(index); }
Index from_term(const Term& term) { return Index::Access::make(0, {term}); }

Index make_atom(Atom::Kind kind, std::vector<Index> operands) {
  const Interval range = atom_bounds(kind, operands);
  return from_term(
      {std::make_shared<Atom>(Atom{.kind = kind, .bounds = range, .operands = std::move(operands)}), 1});
}

bool is_long(const Index& index) {
  int room = 256;
  const auto overflows = [&](const auto& self, const Index& part) -> bool {
    return std::ranges::any_of(terms(part), [&](const Term& term) {
      return --room < 0 ||
             std::ranges::any_of(term.atom->operands, [&](const Index& x) { return self(self, x); });
    });
  };
  return overflows(overflows, index);
}

Index make_symbol(int id, std::string name, Interval bounds, std::optional<Index> limit) {
  Atom symbol{.bounds = bounds, .id = id, .name = std::move(name), .limit = std::move(limit)};
  return from_term({std::make_shared<Atom>(std::move(symbol)), 1});
}

std::vector<Index> factors(const Term& term) {
  if (term.atom->kind == Atom::Kind::Product) return term.atom->operands;
  return {from_term({term.atom, 1})};
}

const Atom* as_symbol(const Index& index) {
  const auto all = terms(index);
  const bool alone = offset(index) == 0 && all.size() == 1 && all[0].factor == 1;
  return alone && all[0].atom->kind == Atom::Kind::Symbol ? all[0].atom.get() : nullptr;
}

int symbol_id(const Index& symbol) {
  const Atom* atom = as_symbol(symbol);
  if (atom == nullptr) internal_error(symbol, " is not a symbol");
  return atom->id;
}

int compare(const Index& a, const Index& b) {
  const auto left = terms(a);
  const auto right = terms(b);
  if (left.size() != right.size()) return order(left.size(), right.size());
  for (size_t i = 0; i < left.size() && left.data() != right.data(); ++i) {
    if (const int c = compare(*left[i].atom, *right[i].atom)) return c;
    if (const int c = order(left[i].factor, right[i].factor)) return c;
  }
  return order(offset(a), offset(b));
}

bool IndexLess::operator()(const std::vector<Index>& a, const std::vector<Index>& b) const {
  return compare(a, b) < 0;
}

void for_each_symbol(const Index& index, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : terms(index)) {
    if (term.atom->kind == Atom::Kind::Symbol) visit(*term.atom);
    for (const Index& operand : term.atom->operands) for_each_symbol(operand, visit);
  }
}

void for_each_lookup(const Index& index, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : terms(index)) {
    for (const Index& operand : term.atom->operands) for_each_lookup(operand, visit);
    if (term.atom->kind == Atom::Kind::Lookup) visit(*term.atom);
  }
}

bool depends_on(const Index& index, const Index& symbol) {
  const int id = symbol_id(symbol);
  return std::ranges::any_of(terms(index), [&](const Term& term) {
    return term.atom->id == id ||
           std::ranges::any_of(term.atom->operands, [&](const Index& x) { return depends_on(x, symbol); });
  });
}

std::optional<Index> slope(const Index& index, const Index& symbol) {
  Index total;
  for (const Term& term : terms(index)) {
    if (term.atom->kind == Atom::Kind::Symbol) {
      if (term.atom->id == symbol_id(symbol)) total = total + term.factor;
      continue;
    }
    Index rest = term.factor;
    int degree = 0;
    for (const Index& factor : factors(term)) {
      if (factor == symbol) {
        ++degree;
      } else if (depends_on(factor, symbol)) {
        return std::nullopt;
      } else {
        rest = rest * factor;
      }
    }
    if (degree > 1) return std::nullopt;
    if (degree == 1) total = total + rest;
  }
  return total;
}

void Substitution::set(const Index& symbol, Index value) {
  const int id = symbol_id(symbol);
  std::erase_if(values_, [&](const auto& entry) { return entry.first == id; });
  values_.emplace_back(id, std::move(value));
}

// These two return nothing if nothing changes, so that untouched subexpressions stay shared.
std::optional<Index> Substitution::apply(const Atom& atom) const {
  for (const auto& [id, value] : values_) {
    if (id == atom.id) return value;
  }
  if (on_symbol && atom.kind == Atom::Kind::Symbol) return on_symbol(atom);
  std::vector<Index> operands;
  for (size_t i = 0; i < atom.operands.size(); ++i) {
    if (auto changed = apply(atom.operands[i])) {
      if (operands.empty()) operands = atom.operands;
      operands[i] = std::move(*changed);
    }
  }
  if (atom.kind == Atom::Kind::Lookup && (on_lookup || !operands.empty())) {
    auto moved = std::make_shared<Atom>(atom);
    if (!operands.empty()) moved->operands = std::move(operands);
    return on_lookup ? on_lookup(*moved) : from_term({moved, 1});
  }
  if (operands.empty()) return std::nullopt;
  Index result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) result = combine(atom.kind, result, operands[i]);
  return result;
}

std::optional<Index> Substitution::apply(const Index& index) const {
  std::vector<Term> kept;
  std::optional<Index> replaced;
  for (const Term& term : terms(index)) {
    if (const auto value = apply(*term.atom)) {
      replaced = add_scaled(replaced.value_or(0), *value, term.factor);
    } else {
      kept.push_back(term);
    }
  }
  if (!replaced) return std::nullopt;
  return Index::Access::make(offset(index), std::move(kept)) + *replaced;
}

Index Substitution::operator()(const Index& index) const { return apply(index).value_or(index); }

std::vector<Index> Substitution::operator()(const std::vector<Index>& indices) const {
  std::vector<Index> out;
  out.reserve(indices.size());
  for (const Index& index : indices) out.push_back((*this)(index));
  return out;
}

int64_t evaluate(const Index& index, std::span<const int64_t> values,
                 const std::function<int64_t(const Atom&)>& read) {
  const auto value_of = [&](const Atom& atom) -> int64_t {
    if (atom.kind == Atom::Kind::Symbol) return values[atom.id];
    if (atom.kind == Atom::Kind::Lookup) return read ? read(atom) : 0;
    int64_t value = evaluate(atom.operands[0], values, read);
    for (size_t i = 1; i < atom.operands.size(); ++i) {
      value = combine(atom.kind, value, evaluate(atom.operands[i], values, read));
    }
    return value;
  };
  int64_t sum = offset(index);
  for (const Term& term : terms(index))
    sum = wrapping_add(sum, wrapping_mul(value_of(*term.atom), term.factor));
  return sum;
}

Index product(std::span<const Index> factors) {
  Index result = 1;
  for (const Index& factor : factors) result = result * factor;
  return result;
}

}  // namespace tilewright::ir

namespace tilewright {

Index operator+(const Index& a, const Index& b) {
  if (b == 0) return a;
  return a == 0 ? b : ir::recombine(ir::add_scaled(a, b, 1));
}

Index operator-(const Index& a, const Index& b) {
  return b == 0 ? a : ir::recombine(ir::add_scaled(a, b, -1));
}

Index operator-(const Index& a) { return ir::add_scaled(0, a, -1); }

Index operator*(const Index& a, const Index& b) {
  if (b.constant()) return b == 1 ? a : ir::add_scaled(0, a, ir::offset(b));
  if (a.constant()) return b * a;
  Index sum = ir::add_scaled(a * ir::offset(b), b - ir::offset(b), ir::offset(a));
  for (const ir::Term& x : ir::terms(a)) {
    for (const ir::Term& y : ir::terms(b)) sum = ir::add_scaled(sum, ir::multiply(x, y), 1);
  }
  return sum;
}

bool operator==(const Index& a, const Index& b) { return ir::compare(a, b) == 0; }

}  // namespace tilewright
