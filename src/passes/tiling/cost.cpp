#include "passes/tiling/cost.h"

#include <set>

#include "ir/access.h"
#include "ir/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

// A run-time size that leads a result is taken for a batch or a token count, which is often 1. Any other is
// taken for a length, which may be short or very long. The figures are multiples of the usual block sizes.
struct Sizes {
  int64_t batch;
  int64_t length;
  double weight;
};
constexpr std::array kTypicalSizes{Sizes{3072, 24576, 1}, Sizes{1, 98304, 0.5}, Sizes{3072, 192, 0.25}};

// Arrays with many run-time axes do not have them all long.
int64_t longest_axis(const Function& function) {
  int64_t most = 0;
  walk(function.body, [&](const Op& op) {
    most = std::max<int64_t>(
        most, std::ranges::count_if(op.axes, [](const Axis& a) { return !a.extent.constant(); }));
  });
  return most <= 3 ? Interval{}.high : most == 4 ? 384 : 48;
}

}  // namespace

Index rough_cycles(const Op& op, const Target& target) {
  if (!op.is_primitive()) return 0;
  Index points = 1;
  for (const Axis& axis : op.axes) points = points * axis.extent;
  if (op.is<Sort>()) return points * 16;
  if (op.is<TopK>()) return points;
  if (op.is<Contract>() || op.is<ExpContract>()) return floor_div(points, target.vector_bytes / 2);
  double per_vector = 1;
  for (const Expr& operand : op.operands) per_vector += arithmetic_cost(operand);
  for (const Element* element : op.elements()) per_vector += element->value->space == Space::Buffer ? 2 : 0.5;
  return floor_div(points, lane_count(op, target)) *
         static_cast<int64_t>(per_vector + (op.is<Store>() ? 2 : 0));
}

CostModel::CostModel(const Function& function, const Target& target) : function_(function), target_(target) {
  std::set<int> batches;
  std::vector<Index> unknowns = function.integers;
  walk(function.body, [&](const Op& op) {
    if (const auto* let = op.as<Let>()) unknowns.push_back(let->symbol);
    if (!op.is<Store>() || op.axes.empty()) return;
    for_each_symbol(op.axes[0].extent, [&](const Atom& symbol) { batches.insert(symbol.id); });
  });
  const int64_t longest = longest_axis(function);
  for (const Sizes& sizes : kTypicalSizes) {
    std::vector<int64_t> values(function.next_id);
    for (const Index& symbol : unknowns) {
      const int id = symbol_id(symbol);
      const bool is_size = bounds(symbol).low >= 0;
      values[id] =
          !is_size
              ? 64
              : std::min({batches.contains(id) ? sizes.batch : sizes.length, longest, bounds(symbol).high});
    }
    if (function.workers) values[symbol_id(*function.workers)] = target.cores;
    if (std::ranges::count(scenarios_, values, &Scenario::values) > 0) continue;
    constexpr double kCallCycles = 20000;  // differences far below a call's own cost matter little
    double work = kCallCycles;
    walk(function.body, [&](const Op& op) {
      work += std::abs(static_cast<double>(evaluate(rough_cycles(op, target), values)));
    });
    scenarios_.push_back({std::move(values), sizes.weight / work});
  }
}

bool CostModel::outgrows_arguments(const Array& tensor) const {
  if (std::ranges::count_if(tensor.shape, [](const Index& size) { return !size.constant(); }) < 2)
    return false;
  const auto is_as_large = [&](const Value& buffer) {
    return std::ranges::all_of(
        tensor.shape, [&](const Index& size) { return size.constant() || contains(buffer->shape, size); });
  };
  return std::ranges::none_of(function_.arguments, is_as_large) &&
         std::ranges::none_of(function_.results, is_as_large);
}

double CostModel::score(std::span<const Op> ops, int next_id) const {
  double total = 0;
  for (const Scenario& scenario : scenarios_) {
    std::vector<int64_t> values = scenario.values;
    values.resize(next_id);
    total += scenario.weight * estimate_cycles(ops, std::move(values), target_);
  }
  return total;
}

}  // namespace tilewright::passes
