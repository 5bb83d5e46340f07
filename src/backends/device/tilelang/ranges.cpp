#include "backends/device/tilelang/ranges.h"

#include <algorithm>

namespace tilewright::tilelang {
namespace {

using namespace ir;

bool is_narrow(const Index& index) {
  const Interval range = bounds(index);
  return range.low >= std::numeric_limits<int32_t>::min() &&
         range.high <= std::numeric_limits<int32_t>::max();
}

bool is_narrow_throughout(const Index& index) {
  Index sum;
  return is_narrow(index) && is_narrow(offset(index)) &&
         std::ranges::all_of(terms(index), [&](const Term& term) {
           sum = sum + from_term(term);
           return is_narrow(sum) && is_narrow(from_term(term)) &&
                  (term.atom->kind == Atom::Kind::Lookup ||
                   std::ranges::all_of(term.atom->operands, is_narrow_throughout));
         });
}

}  // namespace

Ranges::Ranges(const Function& function) {
  for (const Value& argument : function.arguments) {
    for (const Index& size : argument->shape) {
      if (as_symbol(size) != nullptr) limit(size, {0, kLargestSize});
    }
  }
  if (function.workers) limit(*function.workers, {1, 1024});
  walk(function.body, [&](const Op& op) {
    if (const auto* let = op.as<Let>()) limit(let->symbol, bounds(known_(let->value)));
    if (op.is_primitive()) return;
    for (const Axis& axis : op.axes) {
      const int64_t count = bounds(known_(axis.extent)).high;
      limit(axis.var, {0, op.is<Launch>() ? std::min(count, kLargestSize) : count});
    }
  });
}

void Ranges::limit(const Index& symbol, Interval range) {
  const Atom& atom = *as_symbol(symbol);
  range = {std::max(range.low, atom.bounds.low), std::min(range.high, atom.bounds.high)};
  if (atom.limit) range.high = std::min(range.high, bounds(known_(*atom.limit)).high);
  range.high = std::max(range.high, range.low);  // in code that is never reached
  known_.set(symbol, make_symbol(atom.id, atom.name, range));
}

bool Ranges::fits(const Index& index) const { return is_narrow(known_(index)); }
bool Ranges::fits_throughout(const Index& index) const { return is_narrow_throughout(known_(index)); }

}  // namespace tilewright::tilelang
