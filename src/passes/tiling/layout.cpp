#include "passes/tiling/layout.h"

#include <cmath>
#include <numeric>

#include "ir/access.h"
#include "passes/backend.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr double kTransposeCost = 4;  // cycles for one vector

double nominal_size(const Axis& axis) {
  return static_cast<double>(capacity(axis).constant().value_or(4096));
}

// How many points of `op` a copy of each item of `element` would serve, counting only axes of fixed size.
double reuse(const Op& op, const Element& element, const Target& target) {
  if (!traits_of(target).transposes_gathers) return 1;
  const Expr item = read(element);
  double times = 1;
  for (const Axis& axis : op.axes)
    times *= item.depends_on(axis.var) ? 1 : static_cast<double>(axis.extent.constant().value_or(1));
  return times;
}

// Whether to transpose `element` into a tile rather than gather it along `lane`.
bool worth_transposing(const Op& op, const Element& element, int lane, int lanes, const Target& target) {
  if (op.is<Store>() && element.value == op.as<Store>()->target.value) return false;  // a copy would go stale
  if (op.is<Concat>() || !guards(element).empty() || nominal_size(op.axes[lane]) * 2 < lanes) return false;
  if (access_cost(element, op.axes[lane].var, lanes) <= kTransposeCost) return false;
  return reuse(op, element, target) >= lanes || std::ranges::any_of(op.axes, [&](const Axis& axis) {
           return nominal_size(axis) * 2 >= lanes && stride_along(element, axis.var) == Index(1);
         });
}

// The cycles for one point of `op` with this axis in the lanes.
double lane_cost(const Op& op, int lane, int lanes, const Target& target) {
  const Axis& axis = op.axes[lane];
  double vector = 0.5;
  for (const Expr& operand : op.operands) vector += arithmetic_cost(operand);
  for (const Element* element : op.elements()) {
    const double gathered = access_cost(*element, axis.var, lanes);
    vector += worth_transposing(op, *element, lane, lanes, target)
                  ? std::min(kTransposeCost, 0.5 + gathered / reuse(op, *element, target))
                  : gathered;
  }
  if (const auto* store = op.as<Store>()) vector += access_cost(store->target, axis.var, lanes);
  if (axis.role == Role::Ordered) vector += 4;
  const bool is_cut = op.is<Concat>() && op.as<Concat>()->axis == lane;
  const double size = nominal_size(axis) / (is_cut ? length(op.operands) : 1);
  return (std::ceil(size / lanes) * vector + (axis.role == Role::Reduced ? 3 : 1)) / size;
}

Element copy_to_tile(TaskBuilder& task, const Op& reader, const Expr& expr, int axis) {
  const std::vector<int> order = axes_ending_with(reader, expr, {axis});
  Op map = map_over(task, reader, expr, order);
  map.lane = length(order) - 1;
  const std::vector<const Element*> read = expr.elements();
  return {place_nest(task, std::move(map), read.empty() ? "index" : read[0]->value->name + "_tile")[0],
          vars_of(reader, order)};
}

void transpose_gathers(TaskBuilder& task, Op& op) {
  const int lanes = lane_count(op, task.target);
  const auto transposes = [&](const Element* element) {
    return worth_transposing(op, *element, op.lane, lanes, task.target);
  };
  if (std::ranges::none_of(op.elements(), transposes)) return;
  // A plain copy needs no extra tile, because it is itself emitted as a transposition.
  if (op.operands[0].as_element() != nullptr && (op.is<Map>() || transposed_axis(op))) return;
  ExprBuilder builder;
  op.operands[0] = builder.finish(builder.splice(op.operands[0], {}, [&](const Element& element) {
    return builder.element(transposes(&element) ? copy_to_tile(task, op, read(element), op.lane) : element);
  }));
}

// Divides in a smaller tile of its own what does not change along all the axes.
void hoist_divisions(TaskBuilder& task, Op& op) {
  Expr& formula = op.operands[0];
  for (int n = length(formula.nodes) - 2; n >= 0; --n) {
    const auto* apply = std::get_if<Apply>(&formula.nodes[n].what);
    if (apply == nullptr || (apply->fn != Fn::FloorDivide && apply->fn != Fn::Remainder)) continue;
    ExprBuilder builder;
    const Expr part =
        builder.finish(builder.splice({{formula.nodes.begin(), formula.nodes.begin() + n + 1}}));
    const auto is_used = [&](const Axis& axis) { return is_unit(axis) || part.depends_on(axis.var); };
    if (std::ranges::all_of(op.axes, is_used)) continue;
    const std::vector<int> order = axes_ending_with(op, part, {});
    formula.nodes[n].what =
        Element{place_nest(task, map_over(task, op, part, order), "divided")[0], vars_of(op, order)};
    formula = builder.finish(builder.splice(formula));
    return hoist_divisions(task, op);
  }
}

}  // namespace

double access_cost(const Element& element, const Index& var, int lanes) {
  const std::optional<Index> stride = stride_in_vector(element, var, lanes);
  if (!stride) return 4.0 * lanes;
  if (*stride == 0 || *stride == 1) return 0.5;
  return *stride == 2 || *stride == -1 ? 2 : 1.5 * lanes;
}

Value new_tile(TaskBuilder& task, const Op& op, const std::string& name, DType dtype, int innermost) {
  Value tile = task.function.new_tensor(name, dtype, op.result_shape());
  tile->space = Space::Tile;
  int inner = -1;
  for (int a = 0; a < length(op.axes); ++a) {
    const Axis& axis = op.axes[a];
    if (axis.role == Role::Reduced) continue;
    if (a == innermost) inner = length(tile->capacity);
    tile->capacity.push_back(axis.role == Role::Ordered && op.is<TopK>() ? op.as<TopK>()->k : capacity(axis));
  }
  tile->strides = dense_strides(tile->capacity, inner);
  return tile;
}

int innermost_dimension(const Array& tile) {
  for (int d = 0; d < tile.rank(); ++d) {
    if (tile.strides[d] == 1 && tile.capacity[d] != 1) return d;
  }
  return tile.rank() - 1;
}

int best_lane(const Op& op, const Target& target, std::vector<int> candidates) {
  if (candidates.empty()) {
    for (int a = 0; a < length(op.axes); ++a) {
      if (!is_unit(op.axes[a])) candidates.push_back(a);
    }
    // Two lanes that add to one target would lose a term.
    if (op.is<Store>() && contains(arrays_read(op), op.as<Store>()->target.value) &&
        std::erase_if(candidates, [&](int a) { return scatters_along(op, op.axes[a]); }) > 0 &&
        candidates.empty()) {
      return -1;
    }
  }
  if (candidates.size() < 2) return candidates.empty() ? length(op.axes) - 1 : candidates[0];
  const int lanes = lane_count(op, target);
  int best = -1;
  double least = 0;
  // A run-time axis may fall far short of its capacity, so it must be clearly better to displace a later one.
  for (auto a = candidates.rbegin(); a != candidates.rend(); ++a) {
    const double cost = lane_cost(op, *a, lanes, target);
    if (best < 0 || cost < (op.axes[*a].extent.constant() ? 0.98 : 0.8) * least)
      std::tie(best, least) = std::pair(*a, cost);
  }
  return best;
}

std::vector<Value> place_nest(TaskBuilder& task, Op op, const std::string& name) {
  if (op.is<Map>() || op.is<Reduce>()) hoist_divisions(task, op);
  if (op.lane < 0) op.lane = best_lane(op, task.target);
  if (op.lane >= 0 && traits_of(task.target).transposes_gathers) transpose_gathers(task, op);
  if (!op.is<Store>()) op.results = {new_tile(task, op, name, op.operands[0].dtype(), op.lane)};
  return task.place(std::move(op));
}

Op nest_over(TaskBuilder& task, const Op& producer, const Array& tile, Kind kind) {
  Op op{.kind = std::move(kind),
        .lane = innermost_dimension(tile),
        .location = producer.location,
        .label = producer.label};
  const std::vector<Index> vars = producer.result_vars();
  for (int d = 0; d < tile.rank(); ++d) {
    op.axes.push_back(
        task.local_axis(as_symbol(vars[d])->name, {0, tile.shape[d], tile.capacity[d]}, Role::Free));
  }
  return op;
}

Op map_over(TaskBuilder& task, const Op& reader, const Expr& expr, const std::vector<int>& order) {
  Op map{.kind = Map{}, .location = reader.location, .label = reader.label};
  Substitution rename;
  for (const int a : order) {
    const Axis& axis = reader.axes[a];
    map.axes.push_back(
        task.local_axis(as_symbol(axis.var)->name, {0, axis.extent, capacity(axis)}, Role::Free));
    rename.set(axis.var, map.axes.back().var);
  }
  ExprBuilder builder;
  map.operands = {builder.finish(builder.splice(expr, rename))};
  return map;
}

bool is_contiguous(const Element& element, const Axis& along) {
  return is_unit(along) || stride_along(element, along.var) == Index(1);
}

// A product reads a constant row of zeros in place of an absent one.
bool is_row_of(const Op& reader, const Element& element, int axis) {
  const bool has_zeros = reader.is<Contract>() && capacity(reader.axes[axis]).constant();
  return (has_zeros || guards(element).empty()) && is_contiguous(element, reader.axes[axis]);
}

Element contiguous(TaskBuilder& task, const Op& reader, const Expr& expr, int axis) {
  const Element* element = expr.as_element();
  if (element != nullptr && is_row_of(reader, *element, axis)) return *element;
  return copy_to_tile(task, reader, expr, axis);
}

std::vector<int> axes_ending_with(const Op& reader, const Expr& expr, const std::vector<int>& last) {
  std::vector<int> order;
  for (int a = 0; a < length(reader.axes); ++a) {
    if (!contains(last, a) && expr.depends_on(reader.axes[a].var)) order.push_back(a);
  }
  order.insert(order.end(), last.begin(), last.end());
  return order;
}

std::vector<int> all_axes(const Op& op) {
  std::vector<int> axes(op.axes.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::vector<int> free_axes(const Op& op) {
  std::vector<int> axes = all_axes(op);
  std::erase_if(axes, [&](int a) { return op.axes[a].role != Role::Free; });
  return axes;
}

std::vector<Index> vars_of(const Op& op, const std::vector<int>& axes) {
  std::vector<Index> vars;
  vars.reserve(axes.size());
  for (const int a : axes) vars.push_back(op.axes[a].var);
  return vars;
}

}  // namespace tilewright::passes
