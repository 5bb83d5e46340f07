#include "frontend/handle.h"

#include "frontend/graph.h"
#include "frontend/types.h"

namespace tilewright {
namespace frontend {

Shape sizes(const Dims& dims) {
  Shape shape;
  for (const Dimension& dim : dims) shape.push_back(dim.size);
  return shape;
}

ir::Element Handle::element(const std::vector<Index>& point) const {
  ir::Substitution substitution;
  for (int axis = 0; axis < length(dims); ++axis) {
    substitution.set(vars[axis], dims[axis].is_one() ? 0 : point[axis]);
  }
  return {storage->value, substitution(at)};
}

bool Handle::same_elements(const Handle& other) const {
  return storage == other.storage && sizes(dims) == sizes(other.dims) && element(vars) == other.element(vars);
}

std::optional<Index> Handle::as_index() const {
  if (constant && !ir::is_float(dtype)) return ir::to_integer(*constant);
  return symbolic;
}

std::optional<std::vector<int>> Handle::whole() const {
  const Shape& shape = storage->value->shape;
  std::vector<int> origins(dims.size(), -1);
  for (int origin = 0; origin < length(shape); ++origin) {
    if (shape[origin] == 1) continue;
    const auto axis = std::ranges::find(vars, at[origin]) - vars.begin();
    if (axis == length(vars) || origins[axis] >= 0 || dims[axis].size != shape[origin]) return std::nullopt;
    origins[axis] = origin;
  }
  for (int axis = 0; axis < length(dims); ++axis) {
    if (origins[axis] < 0 && !dims[axis].is_one()) return std::nullopt;
  }
  return origins;
}

}  // namespace frontend

using frontend::Handle;

Tensor::Tensor(double value)
    : Tensor(Access::wrap(Handle{
          .dtype = DType::Float64, .weak = true, .constant = ir::from_double(DType::Float64, value)})) {}

Tensor::Tensor(const Index& value, bool is_bool)
    : Tensor(Access::wrap(Handle{.dtype = is_bool ? DType::Bool : DType::Int64, .weak = true})) {
  if (const auto constant = value.constant()) {
    handle_->constant = ir::from_integer(handle_->dtype, *constant);
  } else {
    handle_->symbolic = value;
  }
}

DType Tensor::dtype() const {
  return handle_->weak ? frontend::default_type(handle_->dtype) : handle_->dtype;
}
Shape Tensor::shape() const { return frontend::sizes(handle_->dims); }
int Tensor::rank() const { return length(handle_->dims); }
const std::string& Tensor::name() const { return handle_->name; }

void Tensor::set_name(std::string name) const {
  // A finished kernel shares the array, and may be compiling on another thread.
  const bool open = handle_->storage && handle_->graph->is_open();
  if (open && handle_->storage->value->name.empty()) handle_->storage->value->name = name;
  handle_->name = std::move(name);
}

}  // namespace tilewright
