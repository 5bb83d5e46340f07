#include "ir/calls.h"

#include <utility>

#include "ir/copy.h"
#include "ir/effects.h"
#include "support/interrupt.h"

namespace tilewright::ir {
namespace {

class Expander {
 public:
  explicit Expander(Function& function) : function_(function) {}

  void run(Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (Region& inner : op.regions) run(inner);
      if (const auto* callee = op.as<Define>()) {
        const int id = symbol_id(callee->symbol);
        definitions_.emplace(id, std::move(op));
      } else if (const auto* call = op.as<Call>()) {
        expand(op, definitions_.at(symbol_id(call->callee)), region.ops);
      } else {
        region.ops.push_back(std::move(op));
      }
    }
  }

 private:
  void expand(const Op& op, const Op& definition, std::vector<Op>& out) {
    check_interrupt();
    const Call& call = *op.as<Call>();
    const Region& body = definition.regions[0];
    Copier copy(function_);
    // Each integer is bound by a Let instead of being substituted, so that all copies of the body are the
    // same code.
    for (size_t i = 0; i < call.integers.size(); ++i) {
      const Index symbol = copy.define(definition.as<Define>()->integers[i]);
      out.push_back({.kind = Let{symbol, call.integers[i]}, .location = op.location});
    }
    auto axis = op.axes.begin();
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      std::vector<Index> vars(body.parameters[i]->rank());
      for (Index& var : vars) var = axis++->var;
      copy.bind(body.parameters[i], std::move(vars), call.arguments[i]);
    }
    for (size_t i = 0; i < op.results.size(); ++i) copy.bind(body.yields[i], op.results[i]);

    Region copied;
    for (const Op& each : body.ops) copied.ops.push_back(copy(each));
    for_each_region(copied, [&](Region& region) {
      for (Op& each : region.ops) {
        if (each.label.empty()) each.label = op.label;
      }
    });
    std::ranges::move(copied.ops, std::back_inserter(out));
  }

  Function& function_;
  std::map<int, Op> definitions_;  // with their own calls expanded
};

}  // namespace

bool has_calls(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Op& op) { found = found || op.is<Define>(); });
  return found;
}

void expand_calls(Function& function) { Expander(function).run(function.body); }

}  // namespace tilewright::ir
