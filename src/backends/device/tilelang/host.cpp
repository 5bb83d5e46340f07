#include "backends/device/tilelang/host.h"

#include <utility>

namespace tilewright::tilelang {

using namespace ir;

namespace {

bool can_fail(const Op& op) {
  bool found = false;
  for (const Region& region : op.regions) {
    walk(region, [&](const Op& inner) {
      if (op.is<Launch>() ? inner.is<Check>() || inner.is<Validate>() : inner.is<Launch>() && can_fail(inner))
        found = true;
    });
  }
  return found;
}

}  // namespace

std::string HostWriter::index(const Index& x) {
  return format(module_.ranges(x), syntax_, [&](const Atom& atom) {
    if (!atom.array)
      return function_.workers && atom.id == symbol_id(*function_.workers) ? text(module_.target.cores)
                                                                           : names_.of(atom);
    const std::string at = join(atom.operands, ", ", [&](const Index& i) { return index(i); });
    const auto list = on_host_.find(atom.array);
    return list != on_host_.end() ? text(list->second, "[", at, "]") : item(atom.array, at);
  });
}

std::vector<std::string> HostWriter::sizes(const Value& array) {
  std::vector<std::string> all;
  for (const Index& size : array->shape) all.push_back(index(size));
  return all;
}

bool HostWriter::has_status() const { return std::ranges::any_of(function_.body.ops, can_fail); }

void HostWriter::write_body() {
  copy_to_host(function_.body, false);
  // Once no launch is left that can fail, the host looks for failures, and need not wait for the rest.
  const std::vector<Op>& ops = function_.body.ops;
  const auto safe = std::find_if(ops.rbegin(), ops.rend(), can_fail).base();
  std::for_each(ops.begin(), safe, [&](const Op& op) { operation(op); });
  check_status();
  std::for_each(safe, ops.end(), [&](const Op& op) { operation(op); });
}

// Each read of the device's memory waits for it, so a vector that a loop reads comes over whole.
void HostWriter::copy_to_host(const Region& region, bool in_loop) {
  for (const Op& op : region.ops) {
    if (op.is<Launch>()) continue;
    for (const Value& array : in_loop ? arrays_read(op) : std::vector<Value>{}) {
      if (array->rank() != 1 || !contains(function_.arguments, array) || is_written(array) ||
          on_host_.contains(array))
        continue;
      copy_to_list(array, on_host_[array] = names_.fresh(names_.of(array) + "_list"));
    }
    for (const Region& inner : op.regions) copy_to_host(inner, in_loop || op.is<Loop>());
  }
}

bool HostWriter::is_written(const Value& array) const {
  return std::ranges::any_of(function_.body.ops,
                             [&](const Op& op) { return effects_of(op).writes.contains(array); });
}

void HostWriter::check_status() {
  if (std::exchange(is_unchecked_, false)) raise_reported();
}

void HostWriter::write(const Check& check) {
  if (bounds(module_.ranges(check.at_most_zero)).high <= 0) return;
  used_failures_.insert(check.failure);
  const Body failure = [&] {
    if (is_unchecked_) raise_reported();
    fail(check);
  };
  when(check.at_most_zero, failure, nullptr);
}

void HostWriter::write_launch(const Op& op) {
  const int number = length(stages_) + 1;
  const bool has_threads = device_of(module_.target).has_threads;
  Stage stage = (has_threads ? write_for_threads : write_for_cores)(module_, op, number, is_unchecked_);
  launch(number, index(product(op.result_shape())), stage);
  stages_.push_back(std::move(stage.source));
  if (!stage.can_fail) return;
  is_unchecked_ = true;
  walk(op.regions[0], [&](const Op& inner) {
    if (const auto* check = inner.as<Check>()) used_failures_.insert(check->failure);
    if (const auto* validate = inner.as<Validate>()) used_failures_.insert(validate->failure);
  });
}

// What a launch reports in one iteration of a loop, or in one branch, stays unchecked after it.
HostWriter::Body HostWriter::nested(const Op& op, const Region& body) {
  return [&] {
    const bool before = is_unchecked_ || (op.is<Loop>() && can_fail(op));
    is_unchecked_ = before;
    for (const Op& inner : body.ops) operation(inner);
    is_unchecked_ = is_unchecked_ || before;
  };
}

void HostWriter::operation(const Op& op) {
  const std::vector<Value> read = op.is<Launch>() ? std::vector<Value>{} : arrays_read(op);
  if (std::ranges::any_of(read, [&](const Value& array) { return !on_host_.contains(array); }))
    check_status();
  if (op.is<Launch>()) {
    write_launch(op);
  } else if (op.is<Alloc>()) {
    allocate(op.results[0]);
  } else if (const auto* store = op.as<Store>()) {  // only fills of zeros are left to the host
    clear(store->target.value);
  } else if (const auto* named = op.as<Let>()) {
    const std::string value = index(named->value);
    if (!module_.ranges(named->symbol).constant()) let(names_.of(*as_symbol(named->symbol)), value);
  } else if (const auto* check = op.as<Check>()) {
    write(*check);
  } else if (const auto* exit = op.as<Break>()) {
    when(exit->condition, [&] { leave_loop(); }, nullptr);
  } else if (const auto* branch = op.as<If>()) {
    when(branch->condition, nested(op, op.regions[0]),
         op.regions[1].ops.empty() ? nullptr : nested(op, op.regions[1]));
  } else {
    repeat(op, nested(op, op.regions[0]));
  }
}

}  // namespace tilewright::tilelang
