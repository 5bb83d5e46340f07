#include "passes/update_in_place.h"

#include "ir/access.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr size_t kLongestIteration = 256;  // operations

std::vector<Index> point_of(const Op& op) {
  std::vector<Index> point(op.axes.size());
  std::ranges::transform(op.axes, point.begin(),
                         [](const Axis& axis) { return is_unit(axis) ? 0 : axis.var; });
  return point;
}

// The tensor that `store` copies, whole, to the whole of a buffer; or null.
Value copied_tensor(const Op& store) {
  const Element* source = store.is<Store>() ? store.operands[0].as_element() : nullptr;
  if (source == nullptr || source->value->space != Space::Tensor) return nullptr;
  const Element& target = store.as<Store>()->target;
  const std::vector<Index> point = point_of(store);
  const bool is_whole =
      source->value->shape == store.result_shape() && target.value->shape == source->value->shape;
  return is_whole && source->at == point && target.at == point ? source->value : nullptr;
}

bool looks_up(const Op& op, const Value& array) {
  bool found = false;
  for_each_index(op, [&](const Index& index) {
    for_each_lookup(index, [&](const Atom& atom) { found = found || atom.array == array; });
  });
  return found;
}

// Tries to move the Store at `position` to where its tensor is computed. Returns whether it did.
bool store_early(std::vector<Op>& ops, size_t position) {
  const Value tensor = copied_tensor(ops[position]);
  const auto store = ops.begin() + static_cast<ptrdiff_t>(position);
  const auto map =
      std::find_if(ops.begin(), store, [&](const Op& op) { return contains(op.results, tensor); });
  if (map == store || !map->is<Map>()) return false;
  const Value buffer = store->as<Store>()->target.value;
  const auto reads = [](const Value& array) {
    return [array](const Op& op) { return effects_of(op).reads.contains(array); };
  };
  if (std::none_of(ops.begin(), map + 1, reads(buffer))) return false;  // not an update

  const Element target{buffer, point_of(*map)};
  const auto is_in_place = [&](const Element* element) {
    return element->value != buffer || *element == target;
  };
  if (!std::ranges::all_of(map->elements(), is_in_place) || looks_up(*map, buffer)) return false;

  bool is_stale = false;
  for (auto op = map + 1; op != ops.end(); ++op) {
    if (op == store) continue;
    const Effects effects = effects_of(*op);
    const bool writes = effects.writes.contains(buffer);
    if (op < store && (is_control(*op) || writes || effects.reads.contains(buffer))) return false;
    is_stale = is_stale || writes;
    if (effects.reads.contains(tensor) && (is_stale || !op->is_primitive() || looks_up(*op, tensor)))
      return false;
  }

  map->kind = Store{target};
  map->results.clear();
  for (auto op = map + 1; op != ops.end(); ++op) {
    for (Expr& operand : op->operands) {
      ExprBuilder builder;
      operand = builder.finish(builder.splice(operand, {}, [&](const Element& element) {
        return builder.element({element.value == tensor ? buffer : element.value, element.at});
      }));
    }
  }
  ops.erase(store);
  return true;
}

}  // namespace

void update_in_place(Function& function) {
  for_each_region(function.body, [](Region& region) {
    for (Op& op : region.ops) {
      if (!op.is<Loop>() || op.regions[0].ops.size() > kLongestIteration) continue;
      std::vector<Op>& iteration = op.regions[0].ops;
      for (size_t i = 0; i < iteration.size();) i += store_early(iteration, i) ? 0 : 1;
    }
  });
}

}  // namespace tilewright::passes
