#include "codegen/cpu/traffic.h"

#include "ir/chain.h"
#include "ir/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

// Shorter runs leave lines half written, or are not worth fetching by hand.
constexpr int64_t kShortestRun = 1024;

bool is_long_run(const Op& op, const Element& element) {
  if (op.lane < 0 || has_lookup(element) || stride_along(element, op.axes[op.lane].var) != Index(1))
    return false;
  return capacity(op.axes[op.lane]).constant().value_or(0) * item_size(element.value->dtype) >= kShortestRun;
}

bool is_pass(const Op& op) {
  return (op.is<Map>() || op.is<Reduce>() || op.is<Store>()) && !op.chained && !is_pack(op) &&
         !transposed_axis(op);
}

bool same_points(const Op& a, const Op& b) {
  return a.lane == b.lane && std::ranges::equal(a.axes, b.axes, {}, &Axis::extent, &Axis::extent);
}

void plan_prefetch(const Op& launch, Traffic& traffic) {
  if (launch.axes.empty()) return;
  const Index& task = launch.axes.back().var;
  const std::vector<Op>& ops = launch.regions[0].ops;
  const auto is_fresh = [&](const Op& op, const Element* element) {
    return element->value->space == Space::Buffer && is_long_run(op, *element) &&
           depends_on(address(*element), task);
  };
  const auto first = std::ranges::find_if(ops, [&](const Op& op) {
    return is_pass(op) &&
           std::ranges::any_of(op.elements(), [&](const Element* e) { return is_fresh(op, e); });
  });
  if (first == ops.end()) return;
  for (const Op& later : std::span(first + 1, ops.end())) {
    if (!is_pass(later) || !same_points(*first, later)) continue;
    if (!traffic.prefetcher ||
        arithmetic_cost(later.operands[0]) > arithmetic_cost(traffic.prefetcher->operands[0])) {
      traffic.prefetcher = &later;
    }
  }
  if (traffic.prefetcher == nullptr) return;
  Substitution next;
  next.set(task, task + 1);
  for (size_t a = 0; a < first->axes.size(); ++a)
    next.set(first->axes[a].var, is_unit(first->axes[a]) ? 0 : traffic.prefetcher->axes[a].var);
  for (const Element* element : first->elements()) {
    if (is_fresh(*first, element)) traffic.ahead.push_back({element->value, next(element->at)});
  }
}

// A task that updates a block which it has just read fetches the next task's block meanwhile.
void plan_prefetch_in_update(const Op& launch, Traffic& traffic) {
  constexpr int64_t kSmallestBlock = 8192;
  if (launch.axes.empty()) return;
  const Index& task = launch.axes.back().var;
  Substitution next;
  next.set(task, task + 1);
  Values read;
  walk(launch.regions[0], [&](const Op& op) {
    for (const Element* element : op.elements()) {
      const bool is_again = !read.insert(element->value).second;
      if (!is_again || traffic.prefetcher != nullptr || !is_pass(op) || op.lane < 0) continue;
      const Index bytes = product(op.result_shape()) * item_size(element->value->dtype);
      if (element->value->space != Space::Buffer || has_lookup(*element) ||
          !depends_on(address(*element), task) || stride_along(*element, op.axes[op.lane].var) != Index(1) ||
          !provably_at_most(kSmallestBlock, bytes) || !effects_of(launch).writes.contains(element->value))
        continue;
      traffic.prefetcher = &op;
      traffic.ahead = {{element->value, next(element->at)}};
    }
  });
}

}  // namespace

Traffic plan_traffic(const Op& launch, const Values& unread) {
  Traffic traffic;
  plan_prefetch(launch, traffic);
  if (traffic.prefetcher == nullptr) plan_prefetch_in_update(launch, traffic);
  const auto plan_streams = [&](const Region& region) {
    for (size_t i = 0; i < region.ops.size(); i += chain_at(region.ops, i).size()) {
      if (!is_pass(region.ops[i])) continue;  // a matmul writes a few lines of many rows
      for (const Op& op : chain_at(region.ops, i)) {
        if (!op.is<Store>() || !unread.contains(destination(op).value) || !is_long_run(op, destination(op)))
          continue;
        const Value buffer = destination(op).value;
        const Index bytes = product(buffer->shape) * item_size(buffer->dtype);
        if (!provably_at_most(bytes, kStreamedBytes - 1)) traffic.streamed[&op] = bytes;
      }
    }
  };
  plan_streams(launch.regions[0]);
  walk(launch.regions[0], [&](const Op& op) { std::ranges::for_each(op.regions, plan_streams); });
  return traffic;
}

}  // namespace tilewright::cpu
