#include "passes/tiling/task_builder.h"

#include <bit>

#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

Axis TaskBuilder::local_axis(const std::string& name, const Span& span, Role role) {
  const auto most = span.capacity.constant();
  const auto limit = span.extent.constant() ? std::nullopt : std::optional(span.extent);
  return {function.new_symbol(name, most ? Interval{0, *most - 1} : kNonNegative, limit), span.extent, role};
}

Span TaskBuilder::block(const Axis& axis, int64_t size, const Index& number) {
  const Index origin = number * size;
  if (floor_mod(axis.extent, size) == 0) return {origin, size, size};
  return {origin, let(as_symbol(axis.var)->name + "_size", min(size, axis.extent - origin), {1, size}), size};
}

Index TaskBuilder::let(const std::string& name, const Index& value, Interval bounds,
                       std::optional<Index> limit) {
  if (value.constant() || as_symbol(value) != nullptr) return value;
  const Index symbol = function.new_symbol(name, bounds, std::move(limit));
  place({.kind = Let{symbol, value}});
  return symbol;
}

Index TaskBuilder::let_before_launch(const std::string& name, const Index& value, Interval bounds) {
  if (value.constant()) return value;
  const Index symbol = function.new_symbol(name, bounds);
  before_launch({.kind = Let{symbol, value}});
  return symbol;
}

int TaskBuilder::depth(int id) const {
  const auto found = depths_.find(id);
  return found == depths_.end() ? 0 : found->second;
}

void TaskBuilder::define(int id, size_t depth) {
  if (depth == 0) return;
  depths_[id] = static_cast<int>(depth);
  scopes_[depth].defined.push_back(id);
}

std::vector<Value> TaskBuilder::place(Op op) { return place(std::move(op), 0); }

std::vector<Value> TaskBuilder::place(Op op, Depths uses) {
  uses |= 1;
  if (scopes_.size() > 1) {
    const auto use = [&](int id) { uses |= Depths{1} << depth(id); };
    for_each_index(
        op, [&](const Index& index) { for_each_symbol(index, [&](const Atom& symbol) { use(symbol.id); }); });
    for (const Value& value : arrays_read(op)) use(value->id);
    if (const auto* store = op.as<Store>()) {
      use(store->target.value->id);
      // It must not be hoisted out of its own loops, which may have no iterations, even if it uses nothing
      // that they define.
      if (depth(store->target.value) == 0) uses = (Depths{1} << scopes_.size()) - 1;
    }
  }
  const size_t level = std::bit_width(uses) - 1;
  scopes_[level].uses |= uses;
  for (const Value& result : op.results) define(result->id, level);
  if (const auto* named = op.as<Let>()) define(symbol_id(named->symbol), level);
  return scopes_[level].region.ops.emplace_back(std::move(op)).results;
}

Index TaskBuilder::add_grid_axis(const std::string& name, const Index& count) {
  return grid_.emplace_back(function.new_axis(name, count)).var;
}

Index TaskBuilder::open_loop(const std::string& name, const Index& count, const Loop& kind) {
  const Axis axis = function.new_axis(name, count);
  scopes_.push_back({.op = {.kind = kind, .axes = {axis}}});
  define(symbol_id(axis.var), scopes_.size() - 1);
  return axis.var;
}

Value TaskBuilder::copy_of(const Value& tile) {
  auto copy = std::make_shared<Array>(*tile);
  copy->id = function.next_id++;
  return copy;
}

Value TaskBuilder::carry(Value initial, int loops) {
  for (size_t level = scopes_.size() - loops; level < scopes_.size(); ++level) {
    scopes_[level].op.inputs.push_back(initial);
    initial = scopes_[level].region.parameters.emplace_back(copy_of(initial));
    define(initial->id, level);
  }
  return initial;
}

void TaskBuilder::open_if(const Index& condition, const std::vector<Value>& pinned) {
  scopes_.push_back({.op = {.kind = If{condition}}});
  for (const Value& buffer : pinned) define(buffer->id, scopes_.size() - 1);
}

std::vector<Value> TaskBuilder::close(std::vector<Value> yields,
                                      std::optional<std::vector<Value>> otherwise) {
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Value& value : yields) {
    scope.uses |= Depths{1} << depth(value);
    scope.op.results.push_back(copy_of(value));
  }
  scope.region.yields = std::move(yields);
  scope.op.regions.push_back(std::move(scope.region));
  if (otherwise) {
    for (const Value& value : *otherwise) scope.uses |= Depths{1} << depth(value);
    scope.op.regions.push_back({.yields = std::move(*otherwise)});
  }
  for (const int id : scope.defined) depths_[id] = -1;
  return place(std::move(scope.op), scope.uses & ~(Depths{1} << scopes_.size()));
}

std::vector<Value> TaskBuilder::close_loop(std::vector<Value> yields) {
  return close(std::move(yields), std::nullopt);
}

std::vector<Value> TaskBuilder::close_if(std::vector<Value> yields, std::vector<Value> otherwise) {
  return close(std::move(yields), std::move(otherwise));
}

std::vector<Op> TaskBuilder::finish(const Op& origin) && {
  Op& launch = host_.emplace_back(
      Op{.kind = Launch{}, .axes = grid_, .location = origin.location, .label = origin.label});
  launch.regions.push_back(std::move(scopes_[0].region));
  return std::move(host_);
}

}  // namespace tilewright::passes
