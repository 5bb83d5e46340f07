// Run-time branches and assertions.
#include <deque>

#include "frontend/region.h"
#include "frontend/scalar.h"
#include "frontend/variable.h"
#include "tilewright/control.h"

namespace tilewright {

using namespace frontend;

class Branch::State {
 public:
  State(std::shared_ptr<Graph> graph, const Tensor& condition)
      : graph_(std::move(graph)),
        location_(graph_->location()),
        condition_(truth(operation({condition}), condition)) {}

  bool trace(Variables& variables) {
    ++calls_;
    if (condition_.constant()) return calls_ == 1;
    if (calls_ > 3) return false;
    if (calls_ == 1) {
      before_ = variables;
    } else {
      end_arm(variables);
    }
    if (calls_ == 3) {
      variables = merge();
      return false;
    }
    arms_.emplace_back(operation());
    variables = before_;
    return true;
  }

  [[nodiscard]] bool holds() const { return condition_.constant() ? condition_ != 0 : calls_ == 1; }

 private:
  struct Arm {
    explicit Arm(const Operation& op) : region(op, false) {}

    Region region;
    Variables after;
    Bindings bindings;
  };

  [[nodiscard]] Operation operation(const std::vector<Tensor>& operands = {}) const {
    return {"branch", operands, graph_};
  }

  void end_arm(const Variables& variables) {
    Arm& arm = arms_.back();
    arm.region.require_innermost(operation());
    arm.after = variables;
    for (auto& [name, value] : arm.after) {
      if (const auto old = before_.find(name); old != before_.end() && same_value(value, old->second)) {
        value = old->second;
      } else {
        static_cast<void>(operation({value}));
      }
    }
    arm.region.leave();
  }

  [[nodiscard]] bool outlives_arms(const Index& index) const {
    return graph_->origin(index) <= Graph::Origin::OpenScope;
  }
  [[nodiscard]] bool outlives_arms(const Tensor& x) const {
    const Handle& value = handle(x);
    return (!value.scope || value.scope->open) && outlives_arms(value.symbolic.value_or(0));
  }

  // A variable that can hold each of the values, allocated before the branch.
  [[nodiscard]] Variable unite(const std::string& name, const std::vector<Tensor>& values) const {
    const Operation op = operation();
    const auto model = std::ranges::find_if(values, [&](const Tensor& value) {
      return std::ranges::all_of(value.shape(), [&](const Index& size) { return outlives_arms(size); });
    });
    if (model == values.end()) {
      op.fail("the shape of ", name,
              " is found inside the branch, so it cannot be used after it; find the shape before");
    }
    Variable variable(name, *model);
    for (const Tensor& value : values) variable.admit(op, value);
    variable.create(op);
    variable.allocate(op);
    return variable;
  }

  Variables merge() {
    const Operation op = operation();
    std::vector<Arm*> live;
    for (Arm& arm : arms_) {
      if (!arm.region.scope().left) live.push_back(&arm);
    }
    Variables after = live.empty() ? before_ : Variables{};
    std::deque<Variable> united;
    for (const auto& [name, first] : live.empty() ? Variables{} : live[0]->after) {
      const auto last = live.back()->after.find(name);
      if (last == live.back()->after.end()) continue;
      if (same_value(first, last->second) && outlives_arms(first)) {
        after.emplace(name, first);
        continue;
      }
      united.push_back(unite(name, {first, last->second}));
      for (Arm* arm : live) arm->bindings.emplace_back(&united.back(), arm->after.at(name));
    }
    for (Arm* arm : live) {
      arm->region.reenter();
      for (const auto& [variable, value] : arm->bindings) variable->store(op, value);
      arm->region.leave();
    }
    for (const Arm* arm : live) link(*graph_, origins(*graph_, arm->bindings));
    op.emit({.kind = ir::If{condition_},
             .regions = {arms_[0].region.take(), arms_[1].region.take()},
             .location = location_});
    if (live.empty()) graph_->scope()->left = true;
    for (const Variable& variable : united) after.emplace(variable.name(), variable.load(op));
    return after;
  }

  std::shared_ptr<Graph> graph_;
  ir::Location location_;
  Index condition_;
  int calls_ = 0;  // of `trace`
  Variables before_;
  std::deque<Arm> arms_;
};

Branch::Branch(Builder& builder, const Tensor& condition)
    : state_(std::make_unique<State>(graph_of(builder), condition)) {}
Branch::~Branch() = default;

bool Branch::trace(Variables& variables) { return state_->trace(variables); }
bool Branch::holds() const { return state_->holds(); }

void require(Builder& builder, const Tensor& condition, const Message& message) {
  const Operation op("assertion", {condition}, graph_of(builder));
  for (const auto& part : message) {
    if (const auto* index = std::get_if<Index>(&part)) op.check(*index);
  }
  const Index broken =
      condition.rank() == 0 ? 1 - truth(op, condition) : index_of(op, sum(logical_not(condition)));
  op.graph()->require(broken, message, Raises::ValueError);
}

}  // namespace tilewright
