#include "passes/tiling/exp_contract.h"

#include "ir/access.h"
#include "passes/backend.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/widening.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

State place_exp_contract(TaskBuilder& task, const Op& op, int leading, const Form& form,
                         const State& before) {
  std::vector<int> rows = all_axes(op);
  rows.resize(leading);
  std::vector<int> items = rows;
  items.push_back(op.find(Role::Reduced));
  const bool relaxed = traits_of(task.target).relaxes_softmax;

  ExprBuilder b;
  const auto place = [&](int node, const std::vector<int>& axes, const std::string& name) {
    Op map = map_over(task, op, b.finish(node), axes);
    map.relaxed = relaxed;
    return place_nest(task, std::move(map), name)[0];
  };
  const auto map = [&](int node, const std::vector<int>& axes, const std::string& name) {
    return b.element({place(node, axes, name), vars_of(op, axes)});
  };
  const auto reduce = [&](int node, Fn combine, const std::string& name) {
    Op reduction = map_over(task, op, b.finish(node), items);
    reduction.kind = Reduce{combine};
    reduction.axes.back().role = Role::Reduced;
    reduction.relaxed = relaxed;
    return place_nest(task, std::move(reduction), name)[0];
  };
  const auto row = [&](const Value& tile) { return b.element({tile, vars_of(op, rows)}); };
  const auto exp_of = [&](int x, int shift) { return b.apply(Fn::Exp, {b.apply(Fn::Sub, {x, shift})}); };

  int scores = b.splice(op.operands[0]);
  if (op.operands[0].as_element() == nullptr) scores = map(scores, items, "scores");
  Value peak = reduce(scores, Fn::Maximum, "block_peak");
  if (!before.empty()) peak = place(b.apply(Fn::Maximum, {row(before[1]), row(peak)}), rows, "new_peak");
  const int shift = map(softmax_shift(b, row(peak)), rows, "shift");
  const int terms = map(exp_of(scores, shift), items, "terms");
  // Where the product would widen them again, the weights are not rounded at all.
  const DType dtype = form.operand_type(op.operands[1].dtype(), task.target);
  int weights = b.convert(terms, dtype);
  if (dtype != DType::Float32 && !form.stages_operands()) weights = map(weights, items, "weights");
  Value total = reduce(terms, Fn::Add, "block_total");

  Value kept;
  if (!before.empty()) {
    const int keep = map(exp_of(row(before[1]), shift), rows, "keep");
    total = place(b.apply(Fn::Add, {b.apply(Fn::Mul, {row(before[2]), keep}), row(total)}), rows, "total");
    const int scaled = b.apply(Fn::Mul, {b.element({before[0], op.result_vars()}), keep});
    Op scale = map_over(task, op, b.finish(scaled), free_axes(op));
    scale.lane = innermost_dimension(*before[0]);
    kept = place_nest(task, std::move(scale), "weighted")[0];
  }
  if (relaxed) {  // a NaN that the maximum ignored is still in the sum
    const int is_nan = b.apply(Fn::NotEqual, {row(total), row(total)});
    peak = place(b.apply(Fn::Where, {is_nan, row(total), row(peak)}), rows, "peak");
  }

  if (op.operands[1].nodes.size() == 1 &&
      b.splice(op.operands[1]) == b.constant(from_integer(op.operands[1].dtype(), 1)) &&
      leading + 1 == length(op.axes)) {
    return {total, peak, total};
  }
  Op contract = op;
  contract.kind = Contract{};
  contract.operands = {b.finish(weights), converted(op.operands[1], dtype)};
  return {form.place(task, std::move(contract), kept ? "weighted" : "block_weighted", kept), peak, total};
}

}  // namespace tilewright::passes
