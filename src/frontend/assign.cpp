// Assignment and in-place operators.
#include "frontend/assign.h"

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

void store(const Operation& op, const Handle& target, Tensor value) {
  Storage& storage = *target.storage;
  if (handle(value).storage == target.storage) value = materialize(op, value, dims(value), value.dtype());
  if (storage.value->space == ir::Space::Tensor) {
    const Tensor before = op.wrap(storage.value, storage_dims(target));
    before.set_name(storage.value->name);
    storage.value = to_buffer(op, before);
  }
  Nest nest(op, target.dims);
  nest.store(target.element(nest.point()), nest.read(value, target.dtype));
  if (storage.parameter >= 0) op.graph()->parameters[storage.parameter].written = true;
}

bool same_elements(const Handle& a, const Handle& b) {
  return a.storage == b.storage && sizes(a.dims) == sizes(b.dims) && a.element(a.vars) == b.element(a.vars);
}

void write(const Operation& op, const Tensor& target, const Tensor& value) {
  const Handle& view = handle(target);
  if (view.access == Access::ReadOnly) {
    op.fail(target, " is a read-only view, from reshape or broadcast_to; write to the original or to a copy");
  }
  op.require_broadcast(value, view.dims);
  // Python ends `x[1:] += y` by assigning the view to itself.
  if (same_elements(view, handle(value))) return;
  const auto origins = view.storage->parameter < 0 ? view.whole() : std::nullopt;
  if (origins) {
    rebind(op, view, *origins, value);
  } else {
    store(op, view, value);
  }
}

// NumPy's "same_kind" rule allows a cast to the same kind or a later one.
int cast_kind(DType dtype) {
  if (dtype == DType::Bool) return 0;
  if (dtype == DType::UInt8) return 1;
  return ir::is_integer(dtype) ? 2 : 3;
}

}  // namespace
}  // namespace frontend

using namespace frontend;

void assign(const Tensor& target, const std::vector<Subscript>& subscripts, const Tensor& value) {
  const Operation op("assignment", {target, value});
  if (handle(target).access == Access::Scalar)
    op.fail("a scalar cannot be written to; index the tensor itself");
  const Tensor part = subscript(op, target, subscripts);
  // As in NumPy, the value may have extra leading axes of size 1.
  std::vector<int> kept;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (axis >= value.rank() - part.rank() || !dims(value)[axis].is_one()) kept.push_back(axis);
  }
  write(op, part,
        length(kept) == part.rank() && value.rank() > part.rank() ? rearrange(op, value, kept) : value);
}

Tensor update(const Tensor& target, const Tensor& result) {
  const Operation op("in-place operator", {target, result});
  if (handle(target).weak) return result;
  if (cast_kind(result.dtype()) > cast_kind(target.dtype())) {
    op.fail("the result is ", result.dtype(), " but ", target, " is ", target.dtype(),
            "; convert with astype, or write x = x + y");
  }
  if (handle(target).access == Access::Scalar) return convert(op, result, target.dtype());
  write(op, target, result);
  return target;
}

Tensor& Tensor::operator+=(const Tensor& other) & { return *this = update(*this, *this + other); }
Tensor& Tensor::operator-=(const Tensor& other) & { return *this = update(*this, *this - other); }
Tensor& Tensor::operator*=(const Tensor& other) & { return *this = update(*this, *this * other); }
Tensor& Tensor::operator/=(const Tensor& other) & { return *this = update(*this, *this / other); }

}  // namespace tilewright
