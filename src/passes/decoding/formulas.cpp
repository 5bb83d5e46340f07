#include "passes/decoding/formulas.h"

#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

// It also bounds the depth of every recursion over a formula.
constexpr int kMostAncestors = 1000;

Substitution at_point(const Op& op, const std::vector<Index>& at) {
  Substitution bind;
  const std::vector<Index> vars = op.result_vars();
  for (size_t d = 0; d < at.size(); ++d) bind.set(vars[d], at[d]);
  return bind;
}

Formulas::Formulas(const Function& function) : ranges(function) {
  walk(function.body, [&](const Op& op) {
    if (op.is<Store>()) written_.insert(op.as<Store>()->target.value);
    if (op.is<Alloc>()) written_.insert(op.results[0]);
    if (op.is_primitive() && op.results.size() == 1) makers_[op.results[0]] = &op;
  });
}

const Op* Formulas::maker(const Value& value) const {
  const auto found = makers_.find(value);
  return found == makers_.end() ? nullptr : found->second;
}

bool Formulas::is_timeless(const Op& op) const {
  return std::ranges::none_of(arrays_read(op), [&](const Value& array) { return is_written(array); });
}

std::optional<std::vector<const Op*>> Formulas::ancestors(const Expr& expr) const {
  std::vector<const Op*> all;
  Values seen;
  const std::function<bool(const Op&)> visit = [&](const Op& reader) {
    return std::ranges::all_of(arrays_read(reader), [&](const Value& array) {
      const auto found = makers_.find(array);
      if (found == makers_.end() || !seen.insert(array).second) return true;
      const Op& op = *found->second;
      if (!op.is<Map>() && !op.is<Concat>()) return true;
      if (length(seen) > kMostAncestors || !visit(op)) return false;
      all.push_back(&op);
      return true;
    });
  };
  return visit({.kind = Map{}, .operands = {expr}}) ? std::optional(all) : std::nullopt;
}

Expr Formulas::expand(const Expr& expr, const std::function<bool(const Op&)>& inlines) const {
  constexpr int kMostInlined = 32;
  ExprBuilder builder;
  int inlined = 0;
  const std::function<int(const Element&)> read = [&](const Element& element) {
    const Op* op = maker(element.value);
    if (op == nullptr || !op->is<Map>() || !inlines(*op) || !is_timeless(*op) || ++inlined > kMostInlined)
      return builder.element(element);
    return builder.splice(op->operands[0], at_point(*op, element.at), read);
  };
  return builder.finish(builder.splice(expr, {}, read));
}

}  // namespace tilewright::passes
