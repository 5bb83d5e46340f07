#include "passes/tiling/cost.h"

#include <cmath>
#include <set>

#include <bit>
#include "ir/access.h"
#include "passes/backend.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

// A batch or a token count is often 1. A width is the last axis of a matrix; any other run-time size is
// treated as a length. The figures are multiples of the usual block sizes.
struct Sizes {
  int64_t batch;
  int64_t length;
  int64_t width;
  double weight;
};
constexpr std::array kTypicalSizes{Sizes{12288, 24576, 3072, 1}, Sizes{1, 98304, 24576, 0.8},
                                   Sizes{48, 12288, 96, 0.5}};

std::set<int> find_widths(const Function& function) {
  std::set<int> widths;
  for (const bool last : {true, false}) {
    for (const Value& argument : function.arguments) {
      const Atom* size =
          argument->rank() < 2 ? nullptr : as_symbol(last ? argument->shape.back() : argument->shape[0]);
      if (size != nullptr && last) widths.insert(size->id);
      if (size != nullptr && !last) widths.erase(size->id);
    }
  }
  return widths;
}

double bytes_of(const Array& array, std::span<const int64_t> values) {
  double count = item_size(array.dtype);
  for (const Index& size : array.shape) count *= static_cast<double>(evaluate(size, values));
  return count;
}

// A kernel with this much to read at any size, as a model's step has, wakes them once for all its launches.
bool keeps_workers_awake(const Function& function) {
  constexpr double kBytes = 8 << 20;
  double bytes = 0;
  for (const Value& argument : function.arguments) {
    if (std::ranges::all_of(argument->shape, [](const Index& size) { return size.constant().has_value(); }))
      bytes += bytes_of(*argument, {});
  }
  return bytes > kBytes;
}

// When an array has many run-time axes, assume that they are not all long.
int64_t longest_axis(const Function& function) {
  int64_t most = 0;
  walk(function.body, [&](const Op& op) {
    most = std::max<int64_t>(
        most, std::ranges::count_if(op.axes, [](const Axis& a) { return !a.extent.constant(); }));
  });
  return most <= 3 ? Interval{}.high : most == 4 ? 384 : 48;
}

// The rows that a product takes through a large matrix of a fixed size. They count as a batch even if no
// store has them, as in a model with no cache that returns only its last tokens.
std::optional<Index> rows_through_weights(const Op& op) {
  constexpr int64_t kWeights = 1 << 18;
  std::vector<const Axis*> varying;
  double fixed = 1;
  for (const Axis& axis : op.axes) {
    if (!axis.extent.constant()) varying.push_back(&axis);
    fixed *= static_cast<double>(axis.extent.constant().value_or(1));
  }
  const bool is_first = varying.size() == 1 && varying[0] == op.axes.data() && varying[0]->role == Role::Free;
  return op.is<Contract>() && is_first && fixed >= kWeights ? std::optional(op.axes[0].extent) : std::nullopt;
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

CostModel::CostModel(const Function& function, const Target& target) : target_(target) {
  Guesses guesses{.widths = find_widths(function)};
  std::vector<Index> unknowns = function.integers;
  walk(function.body, [&](const Op& op) {
    if (const auto* let = op.as<Let>()) unknowns.push_back(let->symbol);
    for_each_symbol(batch_size(op).value_or(rows_through_weights(op).value_or(0)),
                    [&](const Atom& symbol) { guesses.batches.insert(symbol.id); });
  });
  const int64_t longest = longest_axis(function);
  for (size_t i = 0; i < kTypicalSizes.size(); ++i) {
    const Sizes& sizes = kTypicalSizes[i];
    std::vector<int64_t>& values = guesses.values[i];
    values.resize(function.next_id);
    for (const Index& symbol : unknowns) {
      const int id = symbol_id(symbol);
      const bool is_size = bounds(symbol).low >= 0;
      const int64_t typical = guesses.batches.contains(id)  ? sizes.batch
                              : guesses.widths.contains(id) ? sizes.width
                                                            : sizes.length;
      values[id] = is_size ? std::min({typical, longest, bounds(symbol).high}) : 64;
    }
    if (function.workers) values[symbol_id(*function.workers)] = target.cores;
    weights_[i] = sizes.weight;
  }
  for (const auto* buffers : {&function.arguments, &function.results}) {
    for (const Value& buffer : *buffers) guesses.given_bytes += bytes_of(*buffer, guesses.values[0]);
  }
  if (keeps_workers_awake(function)) target_.start_cycles /= 8;
  guesses.is_static = guesses.values[0] == guesses.values[1];
  guesses_ = std::make_shared<const Guesses>(std::move(guesses));
}

CostModel CostModel::with(Guesses guesses) const {
  CostModel other = *this;
  other.guesses_ = std::make_shared<const Guesses>(std::move(guesses));
  return other;
}

CostModel CostModel::within(int64_t iterations) const {
  CostModel inner = *this;
  // Many of the iterations may have nothing to do, and one may have nearly all.
  inner.target_.cores =
      std::max(2, static_cast<int>(std::ceil(target_.cores / std::sqrt(std::max<int64_t>(iterations, 1)))));
  return inner;
}

CostModel CostModel::only_batches(bool large) const {
  constexpr int64_t kFew = 16;
  Guesses guesses = *guesses_;
  if (!large) {
    guesses.values[2] = guesses.values[1];
    for (const int id : guesses.batches) guesses.values[2][id] = std::min(kFew, guesses.values[0][id]);
  }
  CostModel focused = with(std::move(guesses));
  const double between = traits_of(target_).weight_of_dozens;
  focused.weights_ = large ? std::array{1.0, 0.0, between} : std::array{0.0, 1.0, 0.5 * between};
  return focused;
}

CostModel CostModel::at(const std::map<int, int64_t>& known, bool few) const {
  std::vector<int64_t> values = guesses_->values[few ? kSingleRowCase : 2];
  for (const auto& [id, value] : known) values.at(id) = value;
  CostModel exact = with({.values = {values, values, values}, .is_static = true});
  exact.weights_ = {1, 0, 0};
  return exact;
}

CostModel CostModel::renumbered(const std::map<int, int>& ids, int next_id) const {
  Guesses guesses{.is_static = guesses_->is_static};
  for (std::vector<int64_t>& values : guesses.values) values.resize(next_id);
  for (const auto& [id, twin] : ids) {
    if (id >= length(guesses_->values[0])) continue;  // an axis created after the guesses
    for (size_t i = 0; i < guesses.values.size(); ++i) guesses.values[i][twin] = guesses_->values[i][id];
    if (guesses_->batches.contains(id)) guesses.batches.insert(twin);
  }
  return with(std::move(guesses));
}

void CostModel::identify(Hash& hash, std::span<const Index> symbols) const {
  tilewright::identify(target_, hash);
  hash.add(guesses_->is_static);
  for (const double weight : weights_) hash.add(std::bit_cast<int64_t>(weight));
  for (const Index& symbol : symbols) {
    const int id = symbol_id(symbol);
    for (const std::vector<int64_t>& values : guesses_->values)
      hash.add(id < length(values) ? values[id] : 0);
    hash.add(guesses_->batches.contains(id));
  }
}

double CostModel::price_at(std::span<const Op> ops, int next_id, const Index& symbol, int64_t value) const {
  std::vector<int64_t> values = guesses_->values[0];
  values.resize(next_id);
  values[symbol_id(symbol)] = value;
  return target_.backend->estimate(ops, std::move(values), target_);
}

bool CostModel::outgrows_arguments(const Array& tensor) const {
  constexpr double kHugeBytes = 256 << 20;
  constexpr double kHugeRatio = 8;
  const auto is_long = [&](const Index& size) {
    return !size.constant() && !(as_symbol(size) != nullptr && guesses_->widths.contains(symbol_id(size)));
  };
  const bool is_quadratic = std::ranges::count_if(tensor.shape, is_long) > 1;
  return bytes_of(tensor, guesses_->values[0]) >
         std::max(kHugeBytes, (is_quadratic ? 1 : kHugeRatio) * guesses_->given_bytes);
}

Cycles CostModel::price(std::span<const Op> ops, int next_id) const {
  // Charge for code size: more code takes longer to compile, which a gain of a microsecond does not repay.
  constexpr double kCyclesPerInstruction = 400;
  double code = 4 * kCyclesPerInstruction;
  walk(ops.back().regions[0], [&](const Op& op) { code += op.is_primitive() ? kCyclesPerInstruction : 0; });
  Cycles cycles;
  for (size_t i = 0; i < guesses_->values.size(); ++i) {
    if (weights_[i] == 0) continue;
    if (i > 0 && guesses_->values[i] == guesses_->values[i - 1] && weights_[i - 1] != 0) {
      cycles.cases[i] = cycles.cases[i - 1];
      continue;
    }
    std::vector<int64_t> values = guesses_->values[i];
    values.resize(next_id);
    cycles.cases[i] = code + target_.backend->estimate(ops, std::move(values), target_);
  }
  return cycles;
}

double CostModel::rank(const Cycles& cycles) const {
  // With run-time sizes, cases that take a few microseconds should not outweigh those that take long.
  const double floor = guesses_->is_static ? 1 : 30000;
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
