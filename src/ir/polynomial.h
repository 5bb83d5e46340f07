// The representation of an Index, shared by the files that implement index.h.
#pragma once

#include "ir/index.h"

namespace tilewright {

struct Index::Terms {
  std::vector<ir::Term> list;
};

struct Index::Access {
  // `terms` are in order and have no zero factor.
  static Index make(int64_t offset, std::vector<ir::Term> terms) {
    Index index(offset);
    if (!terms.empty()) index.terms_ = std::make_shared<const Terms>(Terms{std::move(terms)});
    return index;
  }
  static int64_t offset(const Index& index) { return index.offset_; }
  static std::span<const ir::Term> terms(const Index& index) {
    return index.terms_ ? index.terms_->list : std::span<const ir::Term>();
  }
};

}  // namespace tilewright

namespace tilewright::ir {

constexpr int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
constexpr int64_t wrapping_mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}
constexpr int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return wrapping_mul(a, -1);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr int64_t floor_remainder(int64_t a, int64_t b) {
  return b == 0 ? 0 : wrapping_add(a, wrapping_mul(wrapping_mul(floor_quotient(a, b), b), -1));
}

// An atom as it stands, unsimplified.
Index make_atom(Atom::Kind kind, std::vector<Index> operands);
Interval atom_bounds(Atom::Kind kind, std::span<const Index> operands);
// The atoms that a term multiplies.
std::vector<Index> factors(const Term& term);

}  // namespace tilewright::ir
