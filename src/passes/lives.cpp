#include "passes/lives.h"

#include "ir/chain.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

// Whether `carried` may be overwritten while `op` runs: it is read point by point, or is the operation's
// initial value.
bool updates_in_place(const Op& op, const Value& carried) {
  if (op.is_primitive() && !contains(arrays_read(op), carried)) return true;
  if (op.is<TopK>() || op.is<Contract>()) return contains(op.inputs, carried);
  return op.is<Map>() && std::ranges::all_of(op.elements(), [&](const Element* element) {
           return element->value != carried || element->at == op.result_vars();
         });
}

bool is_last_reader(const Region& region, const Op& op, const Value& tile) {
  bool after = false;
  bool read_later = contains(region.yields, tile);
  walk(region, [&](const Op& other) {
    read_later = read_later || (after && contains(arrays_read(other), tile));
    after = after || &other == &op;
  });
  return !read_later;
}

}  // namespace

void Lives::define(const Value& array) {
  arrays.push_back(array);
  of[array] = {step_, step_};
}

void Lives::use(const Value& array) {
  if (const auto life = of.find(array); life != of.end()) life->second.last = step_;
}

void Lives::visit(const Region& region) {
  for (size_t i = 0; i < region.ops.size(); ++i) {
    const Op& op = region.ops[i];
    if (!op.chained) ++step_;
    for (const Value& array : arrays_read(op)) use(array);
    if (const auto* store = op.as<Store>()) use(store->target.value);

    const int entry = step_;
    // A branch writes its results before it ends.
    if (op.is<If>()) std::ranges::for_each(op.results, [&](const Value& result) { define(result); });
    for (const Region& inner : op.regions) {
      for (const Value& parameter : inner.parameters) define(parameter);
      visit(inner);
      ++step_;
      for (const Value& array : inner.yields) use(array);
    }
    if (op.is<Loop>()) {
      // An outer value that a loop reads must stay live for the next iteration.
      for (auto& [array, life] : of) {
        if (life.first <= entry && life.last > entry) life.last = step_;
      }
      for (const Value& parameter : op.regions[0].parameters) use(parameter);
    }
    const bool passes_on = !op.results.empty() && i + 1 < region.ops.size() && region.ops[i + 1].chained;
    for (const Value& result : op.results) {
      if (op.is<If>()) {
        use(result);
      } else if (!passes_on || outlives_chain(region, i)) {
        define(result);
      }
    }
  }
}

std::vector<std::pair<Value, Value>> Lives::carried_in_place(const Region& task) const {
  std::vector<std::pair<Value, Value>> pairs;
  for (const Op& op : task.ops) {
    for (const Region& inner : op.regions)
      std::ranges::move(carried_in_place(inner), std::back_inserter(pairs));
    if (!op.is<Loop>()) continue;
    const Region& body = op.regions[0];
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Value& parameter = body.parameters[i];
      pairs.emplace_back(op.results[i], parameter);
      if (of.at(op.inputs[i]).last == of.at(parameter).first &&
          std::ranges::count(op.inputs, op.inputs[i]) == 1) {
        pairs.emplace_back(parameter, op.inputs[i]);
      }
      const auto maker = std::ranges::find_if(
          body.ops, [&](const Op& inner) { return contains(inner.results, body.yields[i]); });
      if (maker == body.ops.end() || !is_last_reader(body, *maker, parameter)) continue;
      if (maker->is<Loop>()) {  // an inner loop that carries it too
        const auto position = std::ranges::find(maker->results, body.yields[i]) - maker->results.begin();
        if (maker->inputs[position] == parameter && std::ranges::count(maker->inputs, parameter) == 1)
          pairs.emplace_back(body.yields[i], parameter);
        continue;
      }
      auto head = maker;
      while (head->chained) --head;
      if (std::all_of(head, maker + 1, [&](const Op& inner) { return updates_in_place(inner, parameter); })) {
        pairs.emplace_back(body.yields[i], parameter);
      }
    }
  }
  return pairs;
}

}  // namespace tilewright::passes
