#include "passes/join_paddings.h"

#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// The one piece of a Concat that is not a constant, if it has only one.
std::optional<int> bulk_of(const Op& op) {
  const auto varies = [](const Expr& piece) {
    return !std::holds_alternative<Scalar>(piece.nodes.back().what);
  };
  if (!op.is<Concat>() || std::ranges::count_if(op.operands, varies) != 1) return std::nullopt;
  return static_cast<int>(std::ranges::find_if(op.operands, varies) - op.operands.begin());
}

// The item of a padding at these indices, whose bulk must not be empty.
Expr padded_item(const Op& padding, int bulk, const std::vector<Index>& at) {
  const auto& [axis, cuts] = *padding.as<Concat>();
  Substitution nearest;
  for (int a = 0; a < length(at); ++a)
    nearest.set(padding.axes[a].var, a == axis ? min(max(at[a], cuts[bulk]), cuts[bulk + 1] - 1) : at[a]);
  ExprBuilder builder;
  const int position = builder.iota(at[axis], DType::Int32);
  int item = -1;
  for (int piece = length(padding.operands) - 1; piece >= 0; --piece) {
    const int own = builder.splice(padding.operands[piece], nearest);
    const int end = builder.constant(from_integer(DType::Int32, offset(cuts[piece + 1])));
    item = item < 0 ? own : builder.apply(Fn::Where, {builder.apply(Fn::Less, {position, end}), own, item});
  }
  return builder.finish(item);
}

bool has_small_fixed_cuts(const Op& concat) {
  return std::ranges::all_of(concat.as<Concat>()->cuts, [](const Index& cut) {
    return cut.constant() && offset(cut) <= std::numeric_limits<int32_t>::max();
  });
}

}  // namespace

bool join_paddings(Function& function) {
  bool changed = false;
  for_each_region(function.body, [&](Region& region) {
    std::map<Value, const Op*> paddings;  // since the last operation that may write
    for (Op& op : region.ops) {
      if (op.is<Store>() || !op.regions.empty()) paddings.clear();
      const std::optional<int> bulk = bulk_of(op);
      if (!bulk) continue;
      if (has_small_fixed_cuts(op)) paddings[op.results[0]] = &op;
      const Element* read = op.operands[*bulk].as_element();
      if (read == nullptr || !paddings.contains(read->value) || has_lookup(*read)) continue;
      const Op& inner = *paddings.at(read->value);
      const auto& [axis, cuts] = *inner.as<Concat>();
      const int piece = bulk_of(inner).value_or(0);
      const auto moves = [&](const Axis& later) { return depends_on(read->at[axis], later.var); };
      if (cuts[piece] == cuts[piece + 1] ||
          std::any_of(op.axes.begin() + op.as<Concat>()->axis, op.axes.end(), moves))
        continue;
      op.operands[*bulk] = padded_item(inner, piece, read->at);
      op.absorb(inner);
      changed = true;
    }
  });
  return changed;
}

}  // namespace tilewright::passes
