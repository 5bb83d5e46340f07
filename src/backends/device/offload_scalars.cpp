#include "backends/device/offload_scalars.h"

#include "ir/access.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

using Ids = std::set<int>;  // of symbols and arrays

void for_each_op(const Op& op, const std::function<void(const Op&)>& visit) {
  visit(op);
  for (const Region& region : op.regions) walk(region, visit);
}

Ids used_by(const Op& op) {
  Ids ids;
  const auto add = [&](const Index& index) {
    for_each_symbol(index, [&](const Atom& symbol) { ids.insert(symbol.id); });
  };
  for_each_op(op, [&](const Op& each) { for_each_index(each, add); });
  const Effects effects = effects_of(op);
  for (const Values* arrays : {&effects.reads, &effects.writes}) {
    for (const Value& array : *arrays) ids.insert(array->id);
  }
  return ids;
}

bool touches_memory(const Op& op) {
  const Effects effects = effects_of(op);
  return !effects.reads.empty() || !effects.writes.empty();
}

// Whether one task can do it.
bool is_scalar(const Op& op, bool in_loop = false) {
  if (op.is<Launch>() || (op.is<Break>() && !in_loop)) return false;
  if (op.is<Alloc>())
    return provably_at_most(product(op.results[0]->shape), 1) && product(op.results[0]->shape).constant();
  if (op.is_primitive())
    return std::ranges::all_of(op.axes,
                               [](const Axis& axis) { return capacity(axis).constant().has_value(); });
  return std::ranges::all_of(op.regions, [&](const Region& region) {
    return std::ranges::all_of(region.ops,
                               [&](const Op& inner) { return is_scalar(inner, in_loop || op.is<Loop>()); });
  });
}

// It works from the last operation to the first, so it knows what the host will need.
class Offloader {
 public:
  explicit Offloader(Ids needed) : needed_(std::move(needed)) {}

  void run(Region& region) {
    for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) {
      const auto* let = op->as<Let>();
      const bool is_needed = let != nullptr && needed_.contains(symbol_id(let->symbol));
      if (is_scalar(*op) && !(is_needed && touches_memory(*op))) {
        if (is_needed) needed_.merge(used_by(*op));
        run_.push_back(std::move(*op));
        continue;
      }
      close_run();
      for (Region& inner : op->regions) {
        if (!op->is<Launch>()) Offloader({}).run(inner);
      }
      needed_.merge(used_by(*op));
      out_.push_back(std::move(*op));
    }
    close_run();
    region.ops.assign(std::make_move_iterator(out_.rbegin()), std::make_move_iterator(out_.rend()));
  }

 private:
  // What needs nothing from memory stays with the host, and goes first.
  void close_run() {
    std::vector<Op> host;
    Region task;
    Ids on_device;
    Ids used;
    for (auto op = run_.rbegin(); op != run_.rend(); ++op) {
      Ids own = used_by(*op);
      const bool moves = op->is<Alloc>()
                             ? !needed_.contains(op->results[0]->id)
                             : touches_memory(*op) ||
                                   std::ranges::any_of(own, [&](int id) { return on_device.contains(id); });
      if (moves && op->is<Let>()) on_device.insert(symbol_id(op->as<Let>()->symbol));
      used.merge(own);
      (moves ? task.ops : host).push_back(std::move(*op));
    }
    run_.clear();
    needed_.merge(used);
    const auto acts = [](const Op& op) { return !op.is<Let>() && !op.is<Alloc>(); };
    if (const auto first = std::ranges::find_if(task.ops, acts); first != task.ops.end()) {
      Op launch{.kind = Launch{}, .location = first->location};
      launch.regions.push_back(std::move(task));
      out_.push_back(std::move(launch));
    }
    std::move(host.rbegin(), host.rend(), std::back_inserter(out_));
  }

  Ids needed_;           // by what comes after the open run
  std::vector<Op> run_;  // scalar operations, the last first
  std::vector<Op> out_;  // the same way round
};

// A launch takes its integers from the host, which should not have to wait for those that come `from_memory`.
void spread_checks(Region& region, Ids& from_memory) {
  for (Op& op : region.ops) {
    if (op.is<Launch>()) continue;
    const bool waits = std::ranges::any_of(used_by(op), [&](int id) { return from_memory.contains(id); });
    if (op.is<Let>() && (waits || touches_memory(op))) from_memory.insert(symbol_id(op.as<Let>()->symbol));
    if (only_checks(op) && !waits) {
      op.kind = Launch{};
    } else if (!is_scalar(op)) {  // a launch within scalar code would bring all of that to the host
      for (Region& inner : op.regions) spread_checks(inner, from_memory);
    }
  }
}

}  // namespace

bool only_checks(const Op& loop) {
  if (!loop.is<Loop>() || loop.axes.empty() || !loop.inputs.empty()) return false;
  Values own;
  bool checks = false;
  bool is_plain = true;
  walk(loop.regions[0], [&](const Op& op) {
    own.insert(op.results.begin(), op.results.end());
    checks = checks || op.is<Check>();
    const auto is_item = [](const Value& x) { return product(x->shape) == 1; };
    is_plain =
        is_plain && !op.is<Launch>() && !op.is<Break>() && std::ranges::all_of(op.results, is_item) &&
        (!op.is_primitive() || ((op.is<Map>() || op.is<Store>()) && std::ranges::all_of(op.axes, is_unit)));
  });
  return checks && is_plain && std::ranges::includes(own, effects_of(loop).writes, ValueLess());
}

void offload_scalars(Function& function, bool spreads_checks) {
  Ids from_memory;
  if (spreads_checks) spread_checks(function.body, from_memory);
  Ids results;
  for (const Value& result : function.results) results.insert(result->id);
  Offloader(results).run(function.body);
}

}  // namespace tilewright::device
