#include "frontend/variable.h"

#include "frontend/nest.h"
#include "frontend/scalar.h"
#include "frontend/types.h"

namespace tilewright::frontend {

Variable::Variable(std::string name, const Tensor& value)
    : name_(std::move(name)),
      dtype_(handle(value).dtype),
      dims_(dims(value)),
      is_scalar_(handle(value).access == Access::Scalar),
      is_weak_(handle(value).weak),
      was_weak_(is_weak_) {}

bool Variable::admit(const Operation& op, const Tensor& value) {
  const Handle& next = handle(value);
  if (value.rank() != length(dims_)) {
    op.fail(name_, " must keep its shape, but has ", sizes(dims_), " and then ", value.shape());
  }
  // A number takes the type of what it meets, and again if that was itself computed from a number.
  const bool holds = next.weak ? kind(next.dtype) <= kind(dtype_) : next.dtype == dtype_ && !is_weak_;
  if (holds) return false;
  const bool widens = is_weak_ ? kind(dtype_) <= kind(next.dtype)
                               : was_weak_ && !next.weak && promote(dtype_, next.dtype) == next.dtype;
  if (!widens) {
    op.fail(name_, " must keep its type, but is ", is_weak_ ? default_type(dtype_) : dtype_, " and then ",
            value.dtype(), "; convert with astype");
  }
  dtype_ = next.dtype;
  is_weak_ = next.weak;
  return true;
}

void Variable::create(const Operation& op) {
  const ir::Value buffer = op.function().new_buffer(name_, dtype_, sizes(dims_));
  storage_ = std::make_shared<Storage>(Storage{buffer, op.graph()->scope()});
}

void Variable::allocate(const Operation& op) const {
  op.emit({.kind = ir::Alloc{}, .results = {storage_->value}});
}

void Variable::store(const Operation& op, const Tensor& value) const {
  const Message otherwise =
      say(name_, " must keep its shape, but has ", sizes(dims_), " and then ", value.shape());
  for (int axis = 0; axis < value.rank(); ++axis) op.match(dims_[axis], dims(value)[axis], otherwise);
  Nest nest(op, dims_);
  nest.store({storage_->value, nest.point()}, nest.read(value, dtype_));
}

Tensor Variable::load(const Operation& op) const {
  Tensor value = op.wrap(storage_->value, dims_);
  handle(value).storage = storage_;
  if (is_scalar_) {
    handle(value).access = Access::Scalar;
    handle(value).weak = is_weak_;
    if (!ir::is_float(dtype_)) value = index_scalar(op, index_of(op, value), dtype_, is_weak_);
  }
  handle(value).name = name_;
  return value;
}

std::vector<Origins> origins(const Graph& graph, const Bindings& bindings) {
  std::vector<Origins> all;
  for (const auto& [variable, value] : bindings) {
    if (variable->is_scalar() || handle(value).access == Access::Scalar) continue;
    Origins own{variable, graph.aliases.origins(handle(value).storage)};
    for (const Origins& other : all) {
      if (std::ranges::find_first_of(own.tensors, other.tensors) != own.tensors.end()) {
        own.variables.push_back(other.variable->storage());
      }
    }
    all.push_back(std::move(own));
  }
  return all;
}

void link(Graph& graph, const std::vector<Origins>& all) {
  for (const auto& [variable, tensors, variables] : all) {
    graph.aliases.link(variable->name(), variable->storage(), tensors);
    graph.aliases.link(variable->name(), variable->storage(), variables);
  }
}

bool same_value(const Tensor& a, const Tensor& b) {
  const Handle& x = handle(a);
  const Handle& y = handle(b);
  if (x.dtype != y.dtype || x.weak != y.weak || x.access != y.access) return false;
  return x.storage ? x.same_elements(y) : x.constant == y.constant && x.symbolic == y.symbolic;
}

}  // namespace tilewright::frontend
