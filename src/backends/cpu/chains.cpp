#include "backends/cpu/chains.h"

#include "backends/cpu/product.h"
#include "ir/chain.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

constexpr size_t kLongestChain = 6;

bool is_plain_loop(const Op& op) {
  return (op.is<Map>() || op.is<Store>()) && op.lane >= 0 && op.form == nullptr && !transposed_axis(op);
}

bool copies_row(const Op& op) {
  const Element* source = op.is<Validate>() || op.is<Store>() ? op.operands[0].as_element() : nullptr;
  const auto is_row = [&](const Element& element) {
    return !has_lookup(element) && stride_along(element, op.axes[op.lane].var) == Index(1);
  };
  return source != nullptr && op.lane >= 0 && is_row(*source) && is_row(destination(op));
}

// A matmul reduces along its lanes, into a row of results; or along a few rows, one after another.
bool suits_matmul(const Op& matmul, const Op& reduce, const Alignment& alignment) {
  constexpr int64_t kLongestRun = 128;  // of terms added in sequence
  const RegisterTile tile = matmul.as<Contract>()->tile.value_or(RegisterTile{});
  if (!tile.outer_rows.empty() || matmul.operands[1].as_element()->value->panel == 0) return false;
  const int rows = tile.row_axis;
  const bool along_lanes = reduce.axes[reduce.lane].role == Role::Reduced;
  const Element result{reduce.results[0], reduce.result_vars()};
  for (size_t a = 0; a < alignment.size(); ++a) {
    const Axis& axis = reduce.axes[a];
    if (alignment[a] < 0) continue;
    if ((axis.role == Role::Reduced) != (alignment[a] == (along_lanes ? matmul.lane : rows))) return false;
    if (alignment[a] != rows) continue;
    if (along_lanes ? stride_along(result, axis.var) != Index(1)
                    : !provably_at_most(capacity(axis), kLongestRun))
      return false;
  }
  return item_size(reduce.results[0]->dtype) == item_size(matmul.results[0]->dtype);
}

// The tiler computes an operation's other operands after the first, which separates a matmul from its reader.
// No Store of a task changes what its matmuls read, so a matmul can move next to its reader.
void sink_matmuls(std::vector<Op>& ops) {
  for (auto op = ops.end(); op != ops.begin();) {
    if (!(--op)->is<Contract>()) continue;
    const auto reader = std::find_if(op + 1, ops.end(), [&](const Op& later) {
      return !later.regions.empty() || contains(arrays_read(later), op->results[0]);
    });
    std::rotate(op, op + 1, reader);
  }
}

}  // namespace

bool can_follow(std::span<const Op> chain, const Op& next, const Target& target) {
  const Op& head = chain[0];
  if (chain.size() == kLongestChain || chain.back().is<Reduce>()) return false;
  if (head.is<Validate>())
    return chain.size() == 1 && copies_row(head) && copies_row(next) && align(chain, next);
  if (!(head.is<Contract>() ? product_of(head)->takes_epilogue() : head.is<Map>() && is_plain_loop(head)))
    return false;
  if (!(next.is<Reduce>() || is_plain_loop(next)) || lane_count(next, target) != lane_count(head, target))
    return false;
  const std::optional<Alignment> alignment = align(chain, next);
  return alignment && (!head.is<Contract>() || !next.is<Reduce>() || suits_matmul(head, next, *alignment));
}

void form_chains(Region& region, const Target& target) {
  sink_matmuls(region.ops);
  size_t head = 0;
  for (size_t i = 0; i < region.ops.size(); ++i) {
    Op& op = region.ops[i];
    for (Region& inner : op.regions) form_chains(inner, target);
    op.chained = i > 0 && can_follow(std::span(region.ops).subspan(head, i - head), op, target);
    if (!op.chained) head = i;
  }
}

}  // namespace tilewright::cpu
