// Assignment and in-place operators.
#include "frontend/assign.h"

#include "frontend/gather.h"
#include "frontend/nest.h"
#include "frontend/view.h"

namespace tilewright {
namespace frontend {

ir::Value to_buffer(const Operation& op, const Tensor& x) {
  ir::Value buffer = op.function().new_buffer(x.name(), x.dtype(), x.shape());
  op.emit({.kind = ir::Alloc{}, .results = {buffer}});
  Nest nest(op, dims(x));
  nest.store({buffer, nest.point()}, nest.read(x, x.dtype()));
  return buffer;
}

namespace {

// The dimensions of the storage of a view, with the names that the view knows.
Dims storage_dims(const Handle& view) {
  Dims result;
  for (int origin = 0; origin < length(view.at); ++origin) {
    result.push_back({view.storage->value->shape[origin]});
    for (int axis = 0; axis < length(view.vars); ++axis) {
      if (ir::depends_on(view.at[origin], view.vars[axis])) result.back().name = view.dims[axis].name;
    }
  }
  return result;
}

// Overwriting all of a local tensor needs no memory: its storage just stands for a new value from here on.
void rebind(const Operation& op, const Handle& target, const std::vector<int>& origins, const Tensor& value) {
  Nest nest(op, storage_dims(target));
  std::vector<Index> point;
  point.reserve(origins.size());
  for (const int origin : origins) point.push_back(origin < 0 ? 0 : nest.point()[origin]);
  const ir::Value replacement = handle(nest.map(nest.read(value, target.dtype, point))).storage->value;
  replacement->name = target.storage->value->name;
  target.storage->value = replacement;
}

// Turns a tensor from an outer region into a buffer, from its definition on. What the body of a loop has
// already read of it then sees the writes of earlier iterations.
void move_to_memory(ir::Function& function, const Storage& storage) {
  const ir::Value& buffer = storage.value;
  std::vector<ir::Op>& ops = storage.scope->ops;
  const auto definition =
      std::ranges::find_if(ops, [&](const ir::Op& op) { return contains(op.results, buffer); });
  expect(definition != ops.end(), buffer->name, " is not defined in its scope");
  const ir::Value first = function.new_tensor(buffer->name, buffer->dtype, buffer->shape);
  std::ranges::replace(definition->results, buffer, first);
  buffer->space = ir::Space::Buffer;
  buffer->strides = ir::row_major_strides(buffer->shape);

  const ir::Op alloc{.kind = ir::Alloc{}, .results = {buffer}, .location = definition->location};
  ir::Op store{.location = definition->location, .label = definition->label};
  for (const Index& size : buffer->shape) store.axes.push_back(function.new_axis("i", size));
  store.kind = ir::Store{{buffer, store.result_vars()}};
  store.operands = {ir::read({first, store.result_vars()})};
  ops.insert(definition + 1, {alloc, store});
}

void note_write(const Operation& op, Storage& storage, const Tensor& value) {
  op.refuse_alias(op.graph()->aliases.write(storage, handle(value).storage.get()));
  op.graph()->forget_elements(storage.value);
  if (storage.parameter >= 0) op.graph()->parameters[storage.parameter].written = true;
}

void write(const Operation& op, const Tensor& target, const Tensor& given) {
  const Handle& view = handle(target);
  const Tensor value = fit_value(op, target, given, view.dims);
  // Python ends `x[1:] += y` by assigning the view to itself.
  if (view.same_elements(handle(value))) return;
  const bool local = view.storage->parameter < 0 && view.storage->scope == op.graph()->scope();
  if (const auto origins = local ? view.whole() : std::nullopt) {
    note_write(op, *view.storage, value);
    rebind(op, view, *origins, value);
    return;
  }
  const Tensor source = begin_store(op, target, value);
  Nest nest(op, view.dims);
  nest.store(view.element(nest.point()), nest.read(source, view.dtype));
}

}  // namespace

void require_elements(const Operation& op, const Tensor& target) {
  if (handle(target).access == Access::Scalar)
    op.fail("a scalar cannot be written to; index the tensor itself");
}

void require_same_kind(const Operation& op, const Tensor& target, DType result) {
  // NumPy's "same_kind" rule allows a cast to the same kind or a later one.
  if (traits(result).kind <= traits(target.dtype()).kind) return;
  op.fail("the result is ", result, " but ", target, " is ", target.dtype(),
          "; convert with astype, or write x = x + y");
}

Tensor fit_value(const Operation& op, const Tensor& target, const Tensor& value, const Dims& part) {
  if (handle(target).access == Access::ReadOnly) {
    op.fail(target, " is a read-only view, from reshape or broadcast_to; write to the original or to a copy");
  }
  // As in NumPy, the value may have extra leading axes of size 1.
  std::vector<int> kept;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (axis >= value.rank() - length(part) || !dims(value)[axis].is_one()) kept.push_back(axis);
  }
  Tensor fitted =
      kept.size() == part.size() && value.rank() > length(part) ? rearrange(op, value, kept) : value;
  op.require_broadcast(fitted, part);
  return fitted;
}

Tensor begin_store(const Operation& op, const Tensor& target, const Tensor& value) {
  Storage& storage = *handle(target).storage;
  Tensor source =
      handle(value).storage.get() == &storage ? materialize(op, value, dims(value), value.dtype()) : value;
  note_write(op, storage, value);
  if (storage.value->space == ir::Space::Buffer) return source;
  if (storage.scope == op.graph()->scope()) {
    const Tensor before = op.wrap(storage.value, storage_dims(handle(target)));
    before.set_name(storage.value->name);
    storage.value = to_buffer(op, before);
  } else {
    move_to_memory(op.function(), storage);
  }
  return source;
}

}  // namespace frontend

using namespace frontend;

void assign(const Tensor& target, const std::vector<Subscript>& subscripts, const Tensor& value) {
  const Operation op("assignment", {target, value});
  require_elements(op, target);
  if (is_advanced(subscripts)) return scatter(op, target, subscripts, value);
  write(op, subscript(op, target, subscripts), value);
}

Tensor update(const Tensor& target, const Tensor& result) {
  const Operation op("in-place operator", {target, result});
  if (handle(target).weak) return result;
  require_same_kind(op, target, result.dtype());
  if (handle(target).access == Access::Scalar) return convert(op, result, target.dtype());
  op.require_broadcast(result, dims(target));
  write(op, target, result);
  return target;
}

Tensor& Tensor::operator+=(const Tensor& other) & { return *this = update(*this, *this + other); }
Tensor& Tensor::operator-=(const Tensor& other) & { return *this = update(*this, *this - other); }
Tensor& Tensor::operator*=(const Tensor& other) & { return *this = update(*this, *this * other); }
Tensor& Tensor::operator/=(const Tensor& other) & { return *this = update(*this, *this / other); }

}  // namespace tilewright
