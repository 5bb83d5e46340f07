// Type promotion.
#pragma once

#include "frontend/handle.h"

namespace tilewright::frontend {

bool all_weak(const std::vector<Tensor>& operands);

// Bool, integer or float, in that order.
constexpr int kind(DType dtype) { return ir::is_float(dtype) ? 2 : static_cast<int>(ir::is_integer(dtype)); }
// The type that a weak scalar takes when it meets no other.
constexpr DType default_type(DType weak) { return weak == DType::Float64 ? DType::Float32 : weak; }
// The type in which values of this type are computed with.
constexpr DType arithmetic_type(DType dtype) { return ir::is_storage(dtype) ? DType::Float32 : dtype; }
// The narrowest type, among those that reductions and selections take, that holds this one's values.
constexpr DType reduction_type(DType dtype) {
  return !ir::is_float(dtype) && traits(dtype).bytes < 4 ? DType::Int32 : arithmetic_type(dtype);
}

DType promote(DType a, DType b);

// The type that holds all the operands. Weak scalars among themselves keep Python's precision.
DType common_type(const std::vector<Tensor>& operands);
// The same, but with the default type where all are weak: for a result that cannot be weak.
DType strong_type(const std::vector<Tensor>& operands);
// The type in which a function of real numbers is computed.
DType float_type(const std::vector<Tensor>& operands);

// The values of an integer type.
ir::Interval range(DType dtype);
// Whether `x` is a weak integer that may lie outside an integer type.
bool may_exceed(const Tensor& x, DType dtype);

}  // namespace tilewright::frontend
