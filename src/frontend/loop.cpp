#include "frontend/loop.h"

#include "frontend/nest.h"
#include "frontend/scalar.h"

namespace tilewright {
namespace frontend {
namespace {

// Tuning records hash the printed IR, which shows this name, so changing it would orphan them.
constexpr const char* kCounterHint = "turn";

}  // namespace

LoopTracer::LoopTracer(std::shared_ptr<Graph> graph, const std::optional<Range>& range)
    : graph_(std::move(graph)), range_(range), location_(graph_->location()) {
  if (!range) return;
  const Operation op = operation();
  length_ = range_length(op, range->start, range->stop, range->step);
  count_ = op.extent(length_);
  ended_ = count_ == 0;
}

Operation LoopTracer::operation(const std::vector<Tensor>& operands) const {
  return {range_ && range_->parallel ? "parallel loop" : "loop", operands, graph_};
}

bool LoopTracer::trace(Variables& variables) {
  if (ended_) return false;
  if (body_) {
    body_->require_innermost(operation());
    hand_over(variables);
    if (!again_) {
      end(variables);
      return false;
    }
    body_.reset();
  } else {
    for (const auto& [name, value] : variables) {
      const Variable variable(name, value);
      slots_.push_back({variable, value, value, variable.is_scalar() && !(range_ && range_->parallel)});
    }
  }
  begin(variables);
  return true;
}

void LoopTracer::begin(Variables& variables) {
  const Operation op = operation();
  Bindings first;
  for (Slot& slot : slots_) {
    if (!slot.carried) continue;
    slot.variable.create(operation({slot.before}));
    first.emplace_back(&slot.variable, slot.before);
  }
  body_.emplace(op, true);
  link(*graph_, origins(*graph_, first));
  origins_.clear();
  again_ = false;
  can_end_ = range_.has_value();
  if (range_) {
    axes_ = {op.function().new_axis(kCounterHint, count_)};
    // The length bounds it more simply than the count, which is the same wherever there is an iteration.
    if (!count_.constant()) axes_[0].var = op.function().new_symbol(kCounterHint, ir::kNonNegative, length_);
    graph_->define(axes_[0].var);
  }
  variables.clear();
  for (Slot& slot : slots_) {
    if (slot.carried) slot.inside = slot.variable.load(op);
    variables.emplace(slot.variable.name(), slot.inside);
  }
}

// Binds the variables for the next iteration, or for what follows the loop.
void LoopTracer::hand_over(const Variables& variables) {
  if (graph_->scope()->left) return;
  const Operation op = operation();
  Bindings next;
  Bindings changed;
  for (Slot& slot : slots_) {
    const std::string& name = slot.variable.name();
    const auto found = variables.find(name);
    if (found == variables.end())
      op.fail(name, " has a value before the loop, but not after every iteration");
    const Tensor& value = found->second;
    if (!same_value(value, slot.inside)) {
      if (range_ && range_->parallel) {
        op.fail("its iterations must be independent, but ", name,
                " is carried from one to the next; write to ",
                "elements of a tensor, or use an ordinary loop");
      }
      again_ = slot.variable.admit(operation({value}), value) || !slot.carried || again_;
      slot.carried = slot.rebound = true;
      changed.emplace_back(&slot.variable, value);
    }
    if (slot.carried) next.emplace_back(&slot.variable, value);
  }
  if (again_) return;

  const auto is_carried = [&](const std::shared_ptr<Storage>& storage) {
    return std::ranges::any_of(next,
                               [&](const auto& binding) { return binding.first->storage() == storage; });
  };
  for (Origins& copied : origins(*graph_, next)) {
    // What another variable held has moved, as in a swap.
    std::erase_if(copied.tensors, is_carried);
    origins_.push_back(std::move(copied));
  }
  // All are bound at once, so what lies in one's buffer is read before any is written.
  for (auto& [variable, value] : changed) {
    if (is_carried(handle(value).storage)) value = materialize(op, value, dims(value), handle(value).dtype);
  }
  for (const auto& [variable, value] : changed) variable->store(op, value);
}

void LoopTracer::end(Variables& variables) {
  const Operation op = operation();
  if (!can_end_) op.fail("it never ends; give it a condition that can be false, or a break");
  body_->leave();
  ended_ = true;
  for (const Slot& slot : slots_) {
    if (!slot.carried) continue;
    slot.variable.allocate(op);
    slot.variable.store(op, slot.before);
  }
  link(*graph_, origins_);
  op.refuse_alias(graph_->aliases.repeat_since(body_->start().aliases));
  op.emit({.kind = ir::Loop{range_ && range_->parallel},
           .axes = axes_,
           .regions = {body_->take()},
           .location = location_});
  variables.clear();
  for (const Slot& slot : slots_) {
    variables.emplace(slot.variable.name(), slot.rebound ? slot.variable.load(op) : slot.before);
  }
}

Index LoopTracer::index() const {
  if (axes_.empty() || ended_) operation().fail("only the body of a loop over a range has an index");
  return range_->start + range_->step * axes_[0].var;
}

void LoopTracer::leave_if(const Tensor& condition, const Variables& variables) {
  const Operation op("break", {condition}, graph_);
  const auto& scopes = graph_->scopes();
  const auto innermost = std::ranges::find_if(scopes.rbegin(), scopes.rend(), &Scope::is_loop);
  if (!body_ || innermost == scopes.rend() || innermost->get() != &body_->scope()) {
    op.fail("it can only leave the innermost loop, from within its body");
  }
  if (range_ && range_->parallel)
    op.fail("the iterations of a parallel loop are independent, so none can end it");
  const Index taken = truth(op, condition);
  if (taken == 0) return;
  can_end_ = true;
  if (taken.constant()) {
    hand_over(variables);
    op.emit({.kind = ir::Break{1}});
    graph_->scope()->left = true;
    return;
  }
  Region exit(op, false);
  hand_over(variables);
  const bool binds = !exit.scope().ops.empty();
  if (binds) op.emit({.kind = ir::Break{1}});
  exit.leave();
  op.emit(binds ? ir::Op{.kind = ir::If{taken}, .regions = {exit.take(), {}}}
                : ir::Op{.kind = ir::Break{taken}});
}

}  // namespace frontend

class Loop::State : public frontend::LoopTracer {
  using LoopTracer::LoopTracer;
};

Loop::Loop(Builder& builder, const Range& range)
    : state_(std::make_unique<State>(frontend::graph_of(builder), range)) {}
Loop::Loop(Builder& builder) : state_(std::make_unique<State>(frontend::graph_of(builder), std::nullopt)) {}
Loop::~Loop() = default;

bool Loop::trace(Variables& variables) { return state_->trace(variables); }
Index Loop::index() const { return state_->index(); }
void Loop::leave_if(const Tensor& condition, const Variables& variables) {
  state_->leave_if(condition, variables);
}

}  // namespace tilewright
