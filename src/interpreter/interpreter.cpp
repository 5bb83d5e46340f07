// Memory and control; the primitives have a file of their own.
#include "interpreter/interpreter.h"

#include "interpreter/checker.h"
#include "interpreter/failure.h"
#include "interpreter/primitives.h"
#include "ir/calls.h"
#include "support/interrupt.h"
#include "support/support.h"

namespace tilewright {
namespace {

using namespace ir;

// How an operation ends.
enum class Flow : uint8_t { Next, LeaveLoop, EndTask };

class Interpreter {
 public:
  Interpreter(const Function& function, std::span<void* const> data, std::span<const int64_t> integers,
              Checks checks)
      : function_(function), memory_(function) {
    constexpr int kPretendedWorkers = 3;  // so that work is split as it would be
    for (size_t i = 0; i < integers.size(); ++i) memory_.set(function.integers[i], integers[i]);
    if (function.workers) memory_.set(*function.workers, kPretendedWorkers);
    size_t next = 0;
    for (const auto* buffers : {&function.arguments, &function.results}) {
      for (const Value& buffer : *buffers) memory_.attach(buffer, data[next++]);
    }
    if (checks == Checks::On) checker_.emplace(memory_);
  }

  void call() {
    run(function_.body);
    for (const Op& op : function_.body.ops) {
      if (checker_ && op.is<Alloc>() && contains(function_.results, op.results[0])) checker_->returned(op);
    }
  }

 private:
  Flow run(const Region& region) {
    check_interrupt();
    for (const Op& op : region.ops) {
      if (checker_) checker_->begin(op);
      const Flow flow = std::visit([&](const auto& kind) { return execute(op, kind); }, op.kind);
      if (flow != Flow::Next) return flow;
    }
    return Flow::Next;
  }

  template <class Primitive>
  Flow execute(const Op& op, const Primitive& /*unused*/) {
    interpreter::run_primitive(function_, op, memory_);
    return Flow::Next;
  }

  Flow execute(const Op& op, const Alloc& alloc) {
    if (alloc.unless && memory_.value(*alloc.unless) == 0) {
      memory_.attach(op.results[0], memory_.block(alloc.reuses).data);
      return Flow::Next;
    }
    if (!contains(function_.results, op.results[0])) memory_.allocate(op.results[0]);
    if (checker_) checker_->allocated(op.results[0]);
    return Flow::Next;
  }

  Flow execute(const Op& /*unused*/, const Let& let) {
    memory_.set(let.symbol, memory_.value(let.value));
    return Flow::Next;
  }

  Flow execute(const Op& /*unused*/, const Check& check) {
    if (memory_.value(check.at_most_zero) <= 0) return Flow::Next;
    std::vector<int64_t> values;
    values.reserve(check.values.size());
    for (const Index& index : check.values) values.push_back(memory_.value(index));
    throw_failure(function_.failures[check.failure], values);
  }

  // All at once: a loop may swap what it carries.
  void assign(const std::vector<Value>& to, const std::vector<Value>& from) {
    std::vector<interpreter::Block> blocks;
    blocks.reserve(from.size());
    for (const Value& value : from) blocks.push_back(memory_.block(value));
    for (size_t i = 0; i < to.size(); ++i) memory_.block(to[i]) = std::move(blocks[i]);
  }

  Flow execute(const Op& op, const Loop& loop) {
    const Region& body = op.regions[0];
    const bool endless = op.axes.empty();
    const bool watched = checker_ && loop.parallel;
    const int64_t count = endless ? Interval{}.high : memory_.value(op.axes[0].extent);
    assign(body.parameters, op.inputs);
    if (watched) checker_->enter_parallel(op);
    Flow flow = Flow::Next;
    for (int64_t iteration = 0; iteration < count && flow == Flow::Next; ++iteration) {
      if (!endless) memory_.set(op.axes[0].var, iteration);
      flow = run(body);
      if (flow == Flow::Next) assign(body.parameters, body.yields);
    }
    if (watched) checker_->leave_parallel();
    assign(op.results, body.parameters);
    return flow == Flow::EndTask ? flow : Flow::Next;
  }

  Flow execute(const Op& /*unused*/, const Break& exit) {
    return memory_.value(exit.condition) > 0 ? Flow::LeaveLoop : Flow::Next;
  }

  Flow execute(const Op& op, const If& branch) {
    const Region& taken = op.regions[memory_.value(branch.condition) > 0 ? 0 : 1];
    const Flow flow = run(taken);
    if (flow == Flow::Next) assign(op.results, taken.yields);
    return flow;
  }

  // Tasks run at once, in the order of their launches, which satisfies every wait.
  Flow execute(const Op& op, const Launch& /*unused*/) {
    memory_.for_each_point(op.axes,
                           [&] { expect(run(op.regions[0]) != Flow::LeaveLoop, "a break leaves its task"); });
    return Flow::Next;
  }

  static Flow execute(const Op& /*unused*/, const Run& /*unused*/) { return Flow::Next; }

  Flow execute(const Op& /*unused*/, const Join& join) {
    const int64_t arrived = to_integer(memory_.load(join.counter, {})[0]) + 1;
    memory_.store(join.counter, {}, {from_integer(DType::Int32, arrived)});
    return arrived == memory_.value(join.count) ? Flow::Next : Flow::EndTask;
  }

  const Function& function_;
  interpreter::Memory memory_;
  std::optional<interpreter::Checker> checker_;
};

}  // namespace

void interpret(const Function& function, std::span<void* const> data, std::span<const int64_t> integers,
               Checks checks) {
  if (!has_calls(function)) return Interpreter(function, data, integers, checks).call();
  Function expanded = function;
  expand_calls(expanded);
  Interpreter(expanded, data, integers, checks).call();
}

}  // namespace tilewright
