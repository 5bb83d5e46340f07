#include "passes/inline_maps.h"

#include <cmath>
#include <ranges>

#include "ir/access.h"
#include "ir/effects.h"
#include "passes/positions.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// These bound the size of a generated loop, the recursion below, and the growth of nested reshapes.
constexpr size_t kMostNodes = 400;
constexpr int kMostAtoms = 200;

// An operation's operand needs a tensor at these indices.
struct Demand {
  int operation;
  int operand;
  std::vector<Index> at;
  friend bool operator==(const Demand&, const Demand&) = default;
};

// Views, constants, positions, their comparisons and widenings cost no more to redo than to store and load.
bool is_free(const Expr& expr) {
  return std::ranges::all_of(expr.nodes, [&](const Node& node) {
    const auto* apply = std::get_if<Apply>(&node.what);
    return apply == nullptr || apply->fn == Fn::Bitcast || position_margin(expr, node) ||
           (apply->fn == Fn::Convert &&
            item_size(node.dtype) > item_size(expr.nodes[apply->operands[0]].dtype));
  });
}

// Finds the masks that are made from positions and from vectors, such as segment ids. They are inlined
// wherever they are read, since a mask that is stored whole is large, and hides which tiles it excludes.
class CheapMasks {
 public:
  // Maps must come in program order.
  void note(const Op& map) {
    constexpr double kMostCycles = 16;
    const auto axes = std::ranges::count_if(map.axes, [](const Axis& axis) { return !is_unit(axis); });
    double cycles = 0;
    for (const Node& node : map.operands[0].nodes) {
      const auto* apply = std::get_if<Apply>(&node.what);
      // A tile divides a vector once, and not for each row.
      const bool divides = apply != nullptr && (apply->fn == Fn::FloorDivide || apply->fn == Fn::Remainder);
      if (apply != nullptr) cycles += divides && axes <= 1 ? 1 : info(apply->fn).cost;
    }
    for (const Element* element : map.elements()) {
      const auto is_used = [&](const Axis& axis) {
        return is_unit(axis) || read(*element).depends_on(axis.var);
      };
      const auto cheap = cycles_.find(element->value);
      if (cheap != cycles_.end()) cycles += cheap->second;
      if (cheap == cycles_.end() && axes > 0 && std::ranges::all_of(map.axes, is_used)) return;
    }
    if (cycles <= kMostCycles) cycles_[map.results[0]] = cycles;
  }

  // Maps must come in reverse order.
  bool has(const Op& map) {
    const Value& result = map.results[0];
    if (!cycles_.contains(result)) return false;
    const auto is_infinite = [](const Node& node) {
      const auto* value = std::get_if<Scalar>(&node.what);
      return value != nullptr && is_float(node.dtype) && std::isinf(to_double(*value));
    };
    if (result->dtype != DType::Bool && !parts_.contains(result) &&
        std::ranges::none_of(map.operands[0].nodes, is_infinite))
      return false;
    for (const Element* element : map.elements()) parts_.insert(element->value);
    return true;
  }

 private:
  std::map<Value, double> cycles_;  // for one vector, with all that it is made from
  Values parts_;
};

int count_atoms(const std::vector<Index>& indices) {
  int count = 0;
  for (const Index& index : indices) {
    for (const Term& term : terms(index)) count += 1 + count_atoms(term.atom->operands);
  }
  return count;
}

// Whether a step of `var` takes `index` past all the values that it has over the `inner` axes.
bool steps_past(const Index& index, const Index& var, std::span<const Axis> inner) {
  const auto step = [&](const Index& symbol) { return slope(index, symbol).value_or(symbol).constant(); };
  Index width = 1;
  for (const Axis& axis : inner) {
    const std::optional<int64_t> each = step(axis.var);
    if (!each) return false;
    width = width + (axis.extent - 1) * std::abs(*each);
  }
  return !has_lookup(index) && provably_at_most(width, std::abs(step(var).value_or(0)));
}

Substitution bind_axes(const Op& map, const std::vector<Index>& at) {
  Substitution substitution;
  for (size_t a = 0; a < at.size(); ++a) substitution.set(map.axes[a].var, at[a]);
  return substitution;
}

// An operation, in a list of all of them in program order.
struct Place {
  Op* op;
  int parent;       // the operation whose region holds it, or -1
  int end = 0;      // one past the last operation inside it
  size_t size = 0;  // the number of nodes inlined into it
};

class Inliner {
 public:
  Inliner(Function& function, bool stores_float64) : function_(function), stores_float64_(stores_float64) {
    flatten(function.body, -1);
  }

  // Backwards, so that when a Map is reached it is known which operations will evaluate it, and where.
  void run() {
    std::set<const Op*> dropped;
    for (int i = length(places_) - 1; i >= 0; --i) {
      const Op& op = *places_[i].op;
      if (!is_needed(op)) {
        dropped.insert(&op);
        continue;
      }
      note_indices(op);
      if (op.is<Map>() && should_inline(i)) {
        dropped.insert(&op);
        pass_demands_on(op);
      } else {
        keep_operation(i);
      }
    }
    for (const Place& place : places_) {
      if (dropped.contains(place.op)) continue;
      for (Expr& operand : place.op->operands) operand = expand(operand);
    }
    for_each_region(function_.body, [&](Region& region) {
      std::vector<Op> kept;
      for (Op& op : region.ops) {
        if (!dropped.contains(&op)) kept.push_back(std::move(op));
      }
      region.ops = std::move(kept);
    });
  }

 private:
  void flatten(Region& region, int parent) {
    for (Op& op : region.ops) {
      const int position = length(places_);
      places_.push_back({&op, parent});
      if (op.is<Map>()) masks_.note(op);
      for (Region& inner : op.regions) flatten(inner, position);
      places_[position].end = length(places_);
    }
  }

  // A Validate stays even if its gather has folded away, because a bad index is an error all the same.
  [[nodiscard]] bool is_needed(const Op& op) const {
    if (const auto* let = op.as<Let>()) return symbols_.contains(symbol_id(let->symbol));
    if (!op.is_primitive() || op.is<Store>() || op.is<Validate>()) return true;
    return std::ranges::any_of(
        op.results, [&](const Value& v) { return demands_.contains(v) || looked_up_.contains(v); });
  }

  void note_indices(const Op& op) {
    for_each_index(op, [&](const Index& index) {
      for_each_symbol(index, [&](const Atom& symbol) { symbols_.insert(symbol.id); });
      for_each_lookup(index, [&](const Atom& atom) { looked_up_.insert(atom.array); });
    });
  }

  void demand(const Value& value, Demand wanted) {
    if (value->space == Space::Buffer) return;
    std::vector<Demand>& all = demands_[value];
    if (!contains(all, wanted)) all.push_back(std::move(wanted));
  }

  void keep_operation(int position) {
    const Op& op = *places_[position].op;
    if (const auto* store = op.as<Store>()) next_store_[store->target.value] = position;
    for (int i = 0; i < length(op.operands); ++i) {
      for (const Element* element : op.operands[i].elements())
        demand(element->value, {position, i, element->at});
    }
  }

  void pass_demands_on(const Op& map) {
    inlined_[map.results[0]] = &map;
    for (const Demand& wanted : demands_[map.results[0]]) {
      places_[wanted.operation].size += map.operands[0].nodes.size();
      places_[wanted.operation].op->absorb(map);
      const Substitution at = bind_axes(map, wanted.at);
      for (const Element* element : map.elements())
        demand(element->value, {wanted.operation, wanted.operand, at(element->at)});
    }
  }

  // Returns `operation`, or the outermost loop or branch around it that is not around the Map.
  [[nodiscard]] int as_seen_from(int map, int operation) const {
    while (places_[operation].parent > map) operation = places_[operation].parent;
    return operation;
  }

  // Whether the operation would evaluate the same point of `map` several times.
  [[nodiscard]] bool repeats(const Op& map, const Demand& wanted) const {
    const Op& operation = *places_[wanted.operation].op;

    Index points = 1;
    for (const Axis& axis : operation.axes) {
      const auto uses_axis = [&](const Index& index) { return depends_on(index, axis.var); };
      const bool is_cut = operation.is<Concat>() && &axis == &operation.axes[operation.as<Concat>()->axis];
      const Index extent = is_cut ? operation.as<Concat>()->cuts[wanted.operand + 1] -
                                        operation.as<Concat>()->cuts[wanted.operand]
                                  : axis.extent;
      if (extent != 1 && std::ranges::none_of(wanted.at, uses_axis)) return true;
      points = points * extent;
    }
    const Index size = product(map.results[0]->shape);
    return points != size && provably_at_most(size, points);
  }

  // Whether each iteration of the loops between a Map and its reader takes other points of it, and enough of
  // them to fill vectors.
  [[nodiscard]] bool moves_with_loops(int map, const Demand& wanted) const {
    constexpr int64_t kFewPoints = 32;
    std::vector<Axis> inner = places_[wanted.operation].op->axes;
    Index points = 1;
    for (const Axis& axis : inner) points = points * axis.extent;
    for (int around = places_[wanted.operation].parent; around > map; around = places_[around].parent) {
      const Op& loop = *places_[around].op;
      const auto advances = [&](const Index& index) { return steps_past(index, loop.axes[0].var, inner); };
      if (loop.axes.empty() || provably_at_most(points, kFewPoints) ||
          std::ranges::none_of(wanted.at, advances))
        return false;
      inner.push_back(loop.axes[0]);
    }
    return true;
  }

  // Whether the buffers that the Map reads still hold the same when the operation runs. A Store may read the
  // very element that it is about to replace, unless another of its points may replace that one first.
  [[nodiscard]] bool can_wait(int position, const Demand& wanted) const {
    const Op& map = *places_[position].op;
    const int until = places_[as_seen_from(position, wanted.operation)].end;
    const auto is_stored = [&](const Value& array) {
      return next_store_.contains(array) && next_store_.at(array) < until;
    };
    if (std::ranges::none_of(arrays_read(map), is_stored)) return true;
    const auto* store = places_[wanted.operation].op->as<Store>();
    if (store == nullptr || has_lookup(store->target) ||
        as_seen_from(position, wanted.operation) != wanted.operation)
      return false;
    return std::ranges::all_of(map.elements(), [&](const Element* element) {
      return !is_stored(element->value) || (next_store_.at(element->value) == wanted.operation &&
                                            bind_axes(map, wanted.at)(element->at) == store->target.at);
    });
  }

  bool should_inline(int position) {
    const Op& map = *places_[position].op;
    if (looked_up_.contains(map.results[0])) return false;
    const std::vector<Demand>& all = demands_[map.results[0]];
    const bool once = all.size() == 1 && moves_with_loops(position, all[0]) && !repeats(map, all[0]);
    const bool has_no_place = !stores_float64_ && map.axes.empty() && map.results[0]->dtype == DType::Float64;
    return (masks_.has(map) || once || has_no_place || is_free(map.operands[0])) &&
           std::ranges::all_of(all, [&](const Demand& wanted) {
             return places_[wanted.operation].size < kMostNodes && count_atoms(wanted.at) < kMostAtoms &&
                    can_wait(position, wanted);
           });
  }

  [[nodiscard]] Expr expand(const Expr& expr) const {
    ExprBuilder builder;
    std::map<int, int> expansions;  // from the node that reads an element to the node that computes it
    const std::function<int(const Element&)> read = [&](const Element& element) {
      const int node = builder.element(element);
      const auto map = inlined_.find(element.value);
      if (map == inlined_.end()) return node;
      if (!expansions.contains(node)) {
        const int expansion =
            builder.splice(map->second->operands[0], bind_axes(*map->second, element.at), read);
        expansions[node] = expansion;
      }
      return expansions[node];
    };
    return builder.finish(builder.splice(expr, {}, read));
  }

  Function& function_;
  bool stores_float64_;
  std::vector<Place> places_;
  CheapMasks masks_;
  std::set<int> symbols_;  // those in use
  std::set<Value> looked_up_;
  std::map<Value, std::vector<Demand>> demands_;
  std::map<Value, int> next_store_;  // for each buffer, the first Store after the current operation
  std::map<Value, const Op*> inlined_;
};

// Inlining can fold a gather away, and then nothing reads its indices.
void drop_unread_results(Region& region, Values& read) {
  std::vector<Op> kept;
  for (Op& op : std::views::reverse(region.ops)) {
    const auto is_read = [&](const Value& result) { return read.contains(result); };
    if (op.is_primitive() && !op.is<Store>() && !op.is<Validate>() &&
        std::ranges::none_of(op.results, is_read))
      continue;
    for (Region& inner : op.regions) drop_unread_results(inner, read);
    for (const Value& array : arrays_read(op)) read.insert(array);
    kept.push_back(std::move(op));
  }
  region.ops.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

}  // namespace

void inline_maps(Function& function, bool stores_float64) {
  Inliner(function, stores_float64).run();
  Values read;
  drop_unread_results(function.body, read);
}

}  // namespace tilewright::passes
