#include "backends/cpu/reduce_while_storing.h"

#include "backends/cpu/chains.h"
#include "ir/effects.h"
#include "passes/tiling/layout.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using namespace passes;

// The point of `store` that writes `element`, if the points of the two operations match one for one.
std::optional<std::vector<Index>> writing_point(const Op& store, const Op& reader, const Element& element) {
  const Element& target = store.as<Store>()->target;
  std::vector<Index> point(store.axes.size());
  Substitution rename;
  for (size_t d = 0; d < target.at.size(); ++d) {
    for (size_t a = 0; a < store.axes.size(); ++a) {
      if (!depends_on(target.at[d], store.axes[a].var)) continue;
      const auto twin = std::ranges::find_if(reader.axes, [&](const Axis& axis) {
        return depends_on(element.at[d], axis.var) && axis.extent == store.axes[a].extent;
      });
      if (twin == reader.axes.end()) return std::nullopt;
      rename.set(store.axes[a].var, point[a] = twin->var);
    }
  }
  return rename(target.at) == element.at ? std::optional(point) : std::nullopt;
}

// A Map of the stored values, and then the Store and the Reduce, which take them from registers.
std::optional<std::vector<Op>> as_one_chain(TaskBuilder& task, const Op& store, const Op& reduce) {
  const Element& target = store.as<Store>()->target;
  if (store.chained || store.lane < 0 || has_lookup(target)) return std::nullopt;
  Op map = map_over(task, store, store.operands[0], all_axes(store));
  map.lane = store.lane;
  const Value values = new_tile(task, map, target.value->name, target.value->dtype, map.lane);
  map.results = {values};

  std::vector<Op> chain{std::move(map), store, reduce};
  chain[1].operands = {read({values, store.result_vars()})};
  ExprBuilder builder;
  chain[2].operands = {builder.finish(builder.splice(reduce.operands[0], {}, [&](const Element& element) {
    const auto point = element.value == target.value ? writing_point(store, reduce, element) : std::nullopt;
    return builder.element(point ? Element{values, *point} : element);
  }))};
  if (contains(arrays_read(chain[2]), target.value)) return std::nullopt;
  for (const size_t i : {1, 2}) {
    if (!can_follow(std::span(chain).first(i), chain[i], task.target)) return std::nullopt;
    chain[i].chained = true;
  }
  return chain;
}

}  // namespace

void reduce_while_storing(Function& function, std::vector<Op>& ops, const Target& target) {
  TaskBuilder task(function, target);
  for (auto store = ops.begin(); store != ops.end(); ++store) {
    if (!store->is<Store>() || (store + 1 != ops.end() && store[1].chained)) continue;
    // The Store can be delayed until the next operation that conflicts with it.
    const Effects own = effects_of(*store);
    const auto reader = std::find_if(store + 1, ops.end(), [&](const Op& op) {
      const Effects other = effects_of(op);
      return is_control(op) || intersect(own.writes, other.reads) || intersect(own.writes, other.writes) ||
             intersect(own.reads, other.writes);
    });
    if (reader == ops.end() || !reader->is<Reduce>() || reader->chained) continue;
    const auto chain = as_one_chain(task, *store, *reader);
    if (!chain) continue;
    const auto moved = std::rotate(store, store + 1, reader);
    store = ops.insert(ops.erase(moved, moved + 2), chain->begin(), chain->end()) + 2;
  }
}

}  // namespace tilewright::cpu
