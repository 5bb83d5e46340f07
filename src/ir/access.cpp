#include "ir/access.h"

#include "support/support.h"

namespace tilewright::ir {

Index capacity(const Axis& axis) {
  const int64_t last = bounds(axis.var).high;
  return last == Interval{}.high ? axis.extent : last + 1;
}

std::optional<Index> stride_along(const Element& element, const Index& var) {
  Index stride;
  for (size_t d = 0; d < element.at.size(); ++d) {
    const std::optional<Index> step = slope(element.at[d], var);
    if (!step) return slope(address(element), var);  // divisions may cancel in the whole address
    if (*step != 0) stride = stride + *step * element.value->strides[d];
  }
  return stride;
}

std::optional<Index> stride_in_vector(const Element& element, const Index& var, int lanes) {
  if (auto stride = stride_along(element, var)) return stride;
  // These two symbols are temporary, so they use ids that no function allocates.
  const Index vector = make_symbol(-2, "vector", kNonNegative);
  const Index lane = make_symbol(-3, "lane", {0, lanes - 1});
  Substitution split;
  split.set(var, vector * lanes + lane);
  return slope(split(address(element)), lane);
}

std::vector<Index> guards(const Index& index) {
  std::vector<Index> all;
  for_each_lookup(index, [&](const Atom& atom) {
    if (atom.optional) all.push_back(lookup(looked_up(atom), {}));
  });
  return all;
}

std::vector<Index> guards(const Element& element) {
  std::vector<Index> all;
  for (const Index& index : element.at) {
    std::ranges::copy_if(guards(index), std::back_inserter(all),
                         [&](const Index& guard) { return !contains(all, guard); });
  }
  return all;
}

bool scatters_along(const Op& op, const Axis& axis) {
  if (!op.is<Store>()) return false;
  bool found = false;
  for (const Index& index : op.as<Store>()->target.at) {
    // An index that adds a lookup to something else can collide along the axes of both.
    found = found || (has_lookup(index) && depends_on(index, axis.var));
  }
  return found;
}

int softmax_shift(ExprBuilder& builder, int peak) {
  const DType dtype = builder.dtype(peak);
  const int infinite =
      builder.apply(Fn::Equal, {builder.apply(Fn::Abs, {peak}), builder.constant(highest(dtype))});
  return builder.apply(Fn::Where, {infinite, builder.constant(from_integer(dtype, 0)), peak});
}

Element destination(const Op& op) {
  return op.is<Store>() ? op.as<Store>()->target : Element{op.results[0], op.result_vars()};
}

std::optional<int> transposed_axis(const Op& op) {
  if (!(op.is<Map>() || op.is<Store>()) || op.lane < 0 || op.form != nullptr) return std::nullopt;
  const Element* source = op.operands[0].as_element();
  if (source == nullptr || !guards(*source).empty() || has_lookup(destination(op))) return std::nullopt;
  const Index& lane = op.axes[op.lane].var;
  const std::optional<Index> across = stride_along(*source, lane);
  if (across == Index(0) || across == Index(1) || across == Index(2)) return std::nullopt;
  const Element target = destination(op);
  if (stride_along(target, lane) != Index(1)) return std::nullopt;
  for (int a = 0; a < length(op.axes); ++a) {
    const Index& var = op.axes[a].var;
    if (a != op.lane && stride_along(*source, var) == Index(1) && stride_along(target, var)) return a;
  }
  return std::nullopt;
}

int lane_count(const Op& op, const Target& target) {
  int widest = 4;
  for (const Expr& operand : op.operands) {
    for (const Node& node : operand.nodes) widest = std::max(widest, item_size(node.dtype));
  }
  return target.vector_bytes / widest;
}

Index tile_bytes(const Array& tile) {
  if (tile.packed_bytes) return *tile.packed_bytes;
  if (tile.space != Space::Buffer) return product(tile.capacity) * item_size(tile.dtype);
  // Its sizes may be known only within the task.
  const Index bytes = product(tile.shape) * item_size(tile.dtype);
  return bounds(bytes).high == Interval{}.high ? bytes : bounds(bytes).high;
}

double arithmetic_cost(const Expr& expr) {
  double cycles = 0;
  for (const Node& node : expr.nodes) {
    if (std::holds_alternative<Iota>(node.what)) cycles += 0.5;
    if (const auto* apply = std::get_if<Apply>(&node.what)) {
      const bool rounds = apply->fn == Fn::Convert && is_storage(node.dtype);
      cycles += info(apply->fn).cost * (rounds ? 3 : 1);
    }
  }
  return cycles;
}

}  // namespace tilewright::ir
