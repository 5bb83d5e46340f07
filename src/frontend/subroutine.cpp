#include "frontend/subroutine.h"

#include "frontend/assign.h"
#include "frontend/nest.h"
#include "ir/effects.h"

namespace tilewright::frontend {
namespace {

std::string by_id(const Index& index) {
  return ir::format(index, ir::Syntax::Python, [](const ir::Atom& symbol) { return text("s", symbol.id); });
}

bool is_self_contained(const ir::Op& definition) {
  const ir::Region& body = definition.regions[0];
  ir::Effects effects = ir::effects_of(definition);
  effects.reads.merge(effects.writes);
  for (const ir::Value& parameter : body.parameters) effects.reads.erase(parameter);
  ir::walk(body, [&](const ir::Op& op) {
    for (const ir::Value& result : op.results) effects.reads.erase(result);
    for (const ir::Region& region : op.regions) {
      for (const ir::Value& parameter : region.parameters) effects.reads.erase(parameter);
    }
  });
  return effects.reads.empty();
}

}  // namespace

bool can_be_parameter(const Tensor& argument) { return handle(argument).storage != nullptr; }

std::string argument_kind(const Tensor& argument) {
  const Handle& x = handle(argument);
  const std::string what = x.symbolic   ? "=" + by_id(*x.symbolic)
                           : x.constant ? text("=", x.constant->bits)
                                        : join(argument.shape(), ",", by_id);
  return text(x.dtype, " ", x.weak, x.access == Access::Scalar, " ", what);
}

// The body counts as a loop's, so that it takes nothing that was read from memory before it as still true.
Subroutine::Subroutine(Builder& builder, const std::string& name)
    : graph_(graph_of(builder)), outer_(graph_->scope()), define_{graph_->function.new_symbol(name)} {
  body_.emplace(Operation(name, {}, graph_), true);
}

Tensor Subroutine::parameter(const Tensor& like, const std::string& name) {
  const Operation op(name, {like}, graph_);
  const Handle& given = handle(like);
  Tensor tensor = op.wrap(op.function().new_buffer(name, given.dtype, like.shape()), given.dims);
  Handle& own = handle(tensor);
  own.name = name;
  own.weak = given.weak;
  if (given.access == Access::Scalar) own.access = Access::Scalar;
  own.storage->scope = outer_;
  own.storage->is_passed = true;
  parameters_.push_back(own.storage);
  return tensor;
}

Index Subroutine::integer_parameter(const std::string& name) {
  const Index& symbol = define_.integers.emplace_back(graph_->function.new_symbol(name));
  graph_->define(symbol);
  return symbol;
}

bool Subroutine::finish(const std::vector<Tensor>& results) {
  const Operation op("return", results, graph_);
  if (!body_ || !std::ranges::all_of(results, can_be_parameter)) return false;
  body_->require_innermost(op);
  ir::Op definition{.kind = define_, .regions = {{}}};
  ir::Region& body = definition.regions[0];
  for (const auto& parameter : parameters_) body.parameters.push_back(parameter->value);
  for (const Tensor& result : results) {
    const Handle& given = handle(result);
    Handle& copy = handle(results_.emplace_back(materialize(op, result, given.dims, given.dtype)));
    std::tie(copy.weak, copy.access) =
        std::pair(given.weak, given.access == Access::Scalar ? Access::Scalar : Access::Writable);
    body.yields.push_back(copy.storage->value);
  }
  body.ops = body_->scope().ops;

  body_->leave();
  const auto is_known = [&](const Index& size) { return graph_->origin(size) < Graph::Origin::ClosedScope; };
  const auto has_known_shape = [&](const Tensor& result) {
    return std::ranges::all_of(result.shape(), is_known);
  };
  if (!std::ranges::all_of(results_, has_known_shape) || !is_self_contained(definition)) {
    body_->reenter();
    return false;
  }
  const Graph::Mark start = body_->start();
  size_ = graph_->mark().operations - start.operations + graph_->called_operations - start.called_operations;
  body_.reset();
  op.emit(std::move(definition));
  return true;
}

bool Subroutine::can_call(const std::vector<Tensor>& arguments) const {
  std::map<const Storage*, int> uses;
  bool may_be_shared = false;  // as only run time knows
  for (const Tensor& argument : arguments) {
    ++uses[handle(argument).storage.get()];
    may_be_shared = may_be_shared || graph_->aliases.origins(handle(argument).storage).size() > 1;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Handle& given = handle(arguments[i]);
    if (parameters_[i]->last_written == 0) continue;
    if (given.access != Access::Writable || uses[given.storage.get()] > 1 || may_be_shared) return false;
  }
  return true;
}

std::vector<Tensor> Subroutine::call(const std::vector<Tensor>& arguments,
                                     const std::vector<Index>& integers) const {
  const Operation op(ir::as_symbol(define_.symbol)->name, arguments, graph_);
  if (graph_->called_operations + size_ > kMaxCalledOperations) {
    op.fail("the calls of a kernel may stand for at most ", kMaxCalledOperations,
            " operations; loop over a range, or split the kernel");
  }
  graph_->called_operations += size_;
  ir::Op made;
  ir::Call call{.callee = define_.symbol, .integers = integers};
  for (const Index& integer : integers) op.check(integer);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (parameters_[i]->last_written != 0) begin_store(op, arguments[i], 0);
    std::vector<Index> point;
    for (const Index& size : arguments[i].shape())
      point.push_back(made.axes.emplace_back(op.function().new_axis("i", size)).var);
    call.arguments.push_back(handle(arguments[i]).element(point));
  }
  std::vector<Tensor> results;
  for (const Tensor& like : results_) {
    const Handle& model = handle(like);
    const ir::Value& value =
        made.results.emplace_back(op.function().new_tensor("", model.dtype, like.shape()));
    Handle& own = handle(results.emplace_back(op.wrap(value, model.dims)));
    std::tie(own.weak, own.access) = std::pair(model.weak, model.access);
  }
  made.kind = std::move(call);
  op.emit(std::move(made));
  return results;
}

}  // namespace tilewright::frontend
