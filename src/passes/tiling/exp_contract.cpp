#include "passes/tiling/exp_contract.h"

#include "ir/access.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/matmul.h"
#include "passes/tiling/widening.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

State place_exp_contract(TaskBuilder& task, const Op& op, int leading, Form form) {
  std::vector<int> rows = all_axes(op);
  rows.resize(leading);
  std::vector<int> items = rows;
  items.push_back(op.find(Role::Reduced));

  ExprBuilder builder;
  const auto map = [&](int node, const std::vector<int>& axes, const std::string& name) {
    return builder.element(
        {place_nest(task, map_over(task, op, builder.finish(node), axes), name)[0], vars_of(op, axes)});
  };
  const auto reduce = [&](int node, Fn combine, const std::string& name) {
    Op reduction = map_over(task, op, builder.finish(node), items);
    reduction.kind = Reduce{combine};
    reduction.axes.back().role = Role::Reduced;
    return place_nest(task, std::move(reduction), name)[0];
  };

  int scores = builder.splice(op.operands[0]);
  if (op.operands[0].as_element() == nullptr) scores = map(scores, items, "scores");
  const Value peak = reduce(scores, Fn::Maximum, "block_peak");
  const int shift = map(softmax_shift(builder, builder.element({peak, vars_of(op, rows)})), rows, "shift");
  const int terms = map(builder.apply(Fn::Exp, {builder.apply(Fn::Sub, {scores, shift})}), items, "terms");
  // Where the product would widen them again, the weights are not rounded at all.
  const DType dtype = form == Form::Plain ? DType::Float32 : dot_type(op.operands[1].dtype(), task.target);
  const int weights = dtype == DType::Float32 ? terms : map(builder.convert(terms, dtype), items, "weights");
  const Value total = reduce(terms, Fn::Add, "block_total");

  if (op.operands[1].nodes.size() == 1 &&
      builder.splice(op.operands[1]) == builder.constant(from_integer(op.operands[1].dtype(), 1)) &&
      leading + 1 == length(op.axes)) {
    return {total, peak, total};
  }
  Op contract = op;
  contract.kind = Contract{};
  contract.operands = {builder.finish(weights), converted(op.operands[1], dtype)};
  const Value weighted = place_contraction(task, std::move(contract), form, "block_weighted");
  return weighted ? State{weighted, peak, total} : State{};
}

}  // namespace tilewright::passes
