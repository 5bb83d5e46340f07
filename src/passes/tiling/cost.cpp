#include "passes/tiling/cost.h"

#include <cmath>
#include <set>

#include "ir/access.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

// A batch or a token count is often 1. A width is the last axis of a matrix; any other run-time size is taken
// for a length. The figures are multiples of the usual block sizes.
struct Sizes {
  int64_t batch;
  int64_t length;
  int64_t width;
  double weight;
};
constexpr std::array kTypicalSizes{Sizes{12288, 24576, 3072, 1}, Sizes{1, 98304, 24576, 0.8},
                                   Sizes{48, 12288, 96, 0.5}};

bool is_width(const Function& function, const Index& size) {
  const auto has_it_at = [&](bool last) {
    return std::ranges::any_of(function.arguments, [&](const Value& argument) {
      return argument->rank() > 1 && (last ? argument->shape.back() : argument->shape.front()) == size;
    });
  };
  return has_it_at(true) && !has_it_at(false);
}

// Arrays with many run-time axes do not have them all long.
int64_t longest_axis(const Function& function) {
  int64_t most = 0;
  walk(function.body, [&](const Op& op) {
    most = std::max<int64_t>(
        most, std::ranges::count_if(op.axes, [](const Axis& a) { return !a.extent.constant(); }));
  });
  return most <= 3 ? Interval{}.high : most == 4 ? 384 : 48;
}

double estimate(std::span<const Op> ops, std::vector<int64_t> values, const Target& target) {
  return (target.device ? estimate_on_device : estimate_cycles)(ops, std::move(values), target);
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

std::optional<Index> batch_size(const Op& store) {
  const auto first =
      std::ranges::find_if(store.axes, [](const Axis& axis) { return !axis.extent.constant(); });
  if (!store.is<Store>() || first == store.axes.end()) return std::nullopt;
  return first + 1 == store.axes.end() && store.axes.size() > 1 ? std::nullopt : std::optional(first->extent);
}

CostModel::CostModel(const Function& function, const Target& target) : function_(function), target_(target) {
  std::vector<Index> unknowns = function.integers;
  walk(function.body, [&](const Op& op) {
    if (const auto* let = op.as<Let>()) unknowns.push_back(let->symbol);
    for_each_symbol(batch_size(op).value_or(0), [&](const Atom& symbol) { batches_.insert(symbol.id); });
  });
  const int64_t longest = longest_axis(function);
  for (const Sizes& sizes : kTypicalSizes) {
    std::vector<int64_t> values(function.next_id);
    for (const Index& symbol : unknowns) {
      const int id = symbol_id(symbol);
      const bool is_size = bounds(symbol).low >= 0;
      const int64_t typical = batches_.contains(id)        ? sizes.batch
                              : is_width(function, symbol) ? sizes.width
                                                           : sizes.length;
      values[id] = is_size ? std::min({typical, longest, bounds(symbol).high}) : 64;
    }
    if (function.workers) values[symbol_id(*function.workers)] = target.cores;
    values_.push_back(std::move(values));
    weights_.push_back(sizes.weight);
  }
}

CostModel CostModel::within(int64_t turns) const {
  CostModel inner = *this;
  // Many of the turns may have nothing to do, and one may have nearly all.
  inner.target_.cores =
      std::max(2, static_cast<int>(std::ceil(target_.cores / std::sqrt(std::max<int64_t>(turns, 1)))));
  return inner;
}

CostModel CostModel::only_batches(bool large) const {
  constexpr int64_t kFew = 6;
  CostModel focused = *this;
  focused.weights_ = large ? std::vector{1.0, 0.0, 1.0} : std::vector{0.0, 1.0, 0.5};
  if (large) return focused;
  focused.values_[2] = values_[1];
  for (const int id : batches_) focused.values_[2][id] = std::min(kFew, values_[0][id]);
  return focused;
}

CostModel CostModel::at(const std::map<int, int64_t>& known, bool few) const {
  std::vector<int64_t> values = values_[few ? kSingleRowCase : 2];
  for (const auto& [id, value] : known) values.at(id) = value;
  CostModel exact = *this;
  std::ranges::fill(exact.values_, values);
  exact.weights_ = {1, 0, 0};
  return exact;
}

double CostModel::price_at(std::span<const Op> ops, int next_id, const Index& symbol, int64_t value) const {
  std::vector<int64_t> values = values_[0];
  values.resize(next_id);
  values[symbol_id(symbol)] = value;
  return estimate(ops, std::move(values), target_);
}

bool CostModel::outgrows_arguments(const Array& tensor) const {
  constexpr double kHugeBytes = 256 << 20;
  constexpr double kHugeRatio = 8;
  const auto bytes = [&](const Array& array) {
    double count = item_size(array.dtype);
    for (const Index& size : array.shape) count *= static_cast<double>(evaluate(size, values_[0]));
    return count;
  };
  double given = 0;
  for (const auto* buffers : {&function_.arguments, &function_.results}) {
    for (const Value& buffer : *buffers) given += bytes(*buffer);
  }
  const auto is_long = [&](const Index& size) { return !size.constant() && !is_width(function_, size); };
  const bool is_quadratic = std::ranges::count_if(tensor.shape, is_long) > 1;
  return bytes(tensor) > std::max(kHugeBytes, (is_quadratic ? 1 : kHugeRatio) * given);
}

Cycles CostModel::price(std::span<const Op> ops, int next_id) const {
  // Code takes time to compile, which a gain of a microsecond does not repay.
  constexpr double kCyclesPerInstruction = 400;
  double code = 4 * kCyclesPerInstruction;
  walk(ops.back().regions[0], [&](const Op& op) { code += op.is_primitive() ? kCyclesPerInstruction : 0; });
  Cycles cycles;
  for (size_t i = 0; i < values_.size(); ++i) {
    if (weights_[i] == 0) continue;
    if (i > 0 && values_[i] == values_[i - 1] && weights_[i - 1] != 0) {
      cycles.cases[i] = cycles.cases[i - 1];
      continue;
    }
    std::vector<int64_t> values = values_[i];
    values.resize(next_id);
    cycles.cases[i] = code + estimate(ops, std::move(values), target_);
  }
  return cycles;
}

double CostModel::rank(const Cycles& cycles) const {
  // With run-time sizes, what is over in a few microseconds should not decide for what takes long.
  const double floor = values_[0] == values_[1] ? 1 : 30000;
  double sum = 0;
  double weights = 0;
  for (size_t i = 0; i < kTypicalSizes.size(); ++i) {
    sum += weights_[i] * std::log(floor + cycles.cases[i]);
    weights += weights_[i];
  }
  constexpr double kExcessFactor = 1e9;
  return std::exp(sum / weights) * (1 + kExcessFactor * cycles.excess);
}

}  // namespace tilewright::passes
