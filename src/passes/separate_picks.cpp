#include "passes/separate_picks.h"

#include <utility>

#include "ir/access.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int64_t kWideRow = 512;

bool picks_from_rows(const Op& reduce, const Element& element) {
  if (element.value->space != Space::Tensor) return false;
  Index width = 1;
  std::vector<Index> row;
  for (int d = 0; d < element.value->rank(); ++d) {
    if (has_lookup(element.at[d])) {
      width = width * element.value->shape[d];
    } else {
      row.push_back(element.at[d]);
    }
  }
  return !provably_at_most(width, kWideRow - 1) && std::ranges::all_of(reduce.axes, [&](const Axis& axis) {
    return is_unit(axis) ||
           std::ranges::any_of(row, [&](const Index& at) { return depends_on(at, axis.var); });
  });
}

void store_terms(Function& function, Op& reduce, size_t operand, std::vector<Op>& ops) {
  Op store{.location = reduce.location, .label = reduce.label, .inlined = std::exchange(reduce.inlined, {})};
  Substitution renamed;
  std::vector<Index> point;
  for (const Axis& axis : reduce.axes) {
    renamed.set(axis.var,
                store.axes.emplace_back(function.new_axis(as_symbol(axis.var)->name, axis.extent)).var);
    point.push_back(axis.var);
  }
  const Value terms = function.new_buffer("terms", reduce.operands[operand].dtype(), store.result_shape());
  store.kind = Store{{terms, store.result_vars()}};
  store.operands = {substitute(reduce, renamed).operands[operand]};
  reduce.operands[operand] = read({terms, point});
  ops.push_back({.kind = Alloc{}, .results = {terms}});
  ops.push_back(std::move(store));
}

}  // namespace

bool separate_picks(Function& function) {
  bool changed = false;
  for (Op& op : std::exchange(function.body.ops, {})) {
    const auto picks = [&](const Element* element) { return picks_from_rows(op, *element); };
    const bool reduces = op.is<Reduce>() || (op.is<Contract>() && !decodes(op));
    for (size_t i = 0; reduces && i < op.operands.size(); ++i) {
      if (std::ranges::none_of(op.operands[i].elements(), picks)) continue;
      store_terms(function, op, i, function.body.ops);
      changed = true;
    }
    function.body.ops.push_back(std::move(op));
  }
  return changed;
}

}  // namespace tilewright::passes
