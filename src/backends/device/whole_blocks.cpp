#include "backends/device/whole_blocks.h"

#include "ir/access.h"
#include "passes/tiling/window.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

// If the node is `position <= 0`, as the tiler writes a mask, that position.
const Index* masked_position(const Expr& expr, const Node& node) {
  const auto* apply = std::get_if<Apply>(&node.what);
  if (apply == nullptr || apply->fn != Fn::LessEqual) return nullptr;
  const auto* position = std::get_if<Iota>(&expr.nodes[apply->operands[0]].what);
  const auto* limit = std::get_if<Scalar>(&expr.nodes[apply->operands[1]].what);
  return position != nullptr && limit != nullptr && limit->bits == 0 && !has_lookup(position->index)
             ? &position->index
             : nullptr;
}

Expr assuming(Expr expr, size_t comparison, bool truth) {
  expr.nodes[comparison].what = from_integer(DType::Bool, truth ? 1 : 0);
  ExprBuilder builder;
  return builder.finish(builder.splice(expr));
}

// Each comparison is given the value that keeps what the expression reads, and `is_cut` learns where it may
// have the other.
Expr without_masks(const Expr& expr, std::span<const passes::SymbolRange> tile, Index& is_cut) {
  for (size_t n = 0; n < expr.nodes.size(); ++n) {
    const Index* position = masked_position(expr, expr.nodes[n]);
    if (position == nullptr) continue;
    const Expr holds = assuming(expr, n, true);
    const Expr fails = assuming(expr, n, false);
    if (holds.elements().size() == fails.elements().size()) continue;
    const bool truth = holds.elements().size() > fails.elements().size();
    if (const auto otherwise = passes::greatest(truth ? *position : 1 - *position, tile)) {
      is_cut = max(is_cut, *otherwise);
      return without_masks(truth ? holds : fails, tile, is_cut);
    }
  }
  return expr;
}

}  // namespace

bool has_whole_version(const Op& op, const Placement& placement) {
  return (op.is<Map>() || op.is<Reduce>()) && placement.find(op.results[0])->memory == Memory::Registers &&
         (op.is<Map>() || placement.is_within_warps(op));
}

std::optional<WholeBlock> whole_block(std::span<const Op> ops, const Placement& placement) {
  WholeBlock whole;
  for (Op op : ops) {
    const Nest nest = placement.nest(op);
    std::vector<passes::SymbolRange> tile;
    tile.reserve(op.axes.size());
    for (const Axis& axis : op.axes) tile.push_back({axis.var, 0, capacity(axis) - 1});
    op.operands[0] = without_masks(op.operands[0], tile, whole.is_cut);
    for (size_t i = 0; i < nest.axes.size(); ++i) {
      const Axis& axis = op.axes[nest.axes[i]];
      const bool is_tested = axis.role == Role::Reduced ||
                             (op.is<Map>() && contains(placement.find(op.results[0])->depths, nest.axes[i]));
      if (!is_tested || axis.extent.constant() || capacity(axis) != nest.sizes[i]) continue;
      whole.is_cut = max(whole.is_cut, nest.sizes[i] - axis.extent);
      whole.extents.push_back(axis.extent);
    }
    whole.ops.push_back(std::move(op));
  }
  const Interval range = bounds(whole.is_cut);
  return range.low <= 0 && range.high > 0 ? std::optional(std::move(whole)) : std::nullopt;
}

}  // namespace tilewright::device
