#include "frontend/types.h"

namespace tilewright::frontend {
namespace {

bool holds(DType wide, DType narrow) {
  return range(wide).low <= range(narrow).low && range(narrow).high <= range(wide).high;
}

}  // namespace

bool all_weak(const std::vector<Tensor>& operands) {
  return std::ranges::all_of(operands, [](const Tensor& x) { return handle(x).weak; });
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (a == DType::Float64 || b == DType::Float64) return DType::Float64;
  if (ir::is_float(a) || ir::is_float(b)) return DType::Float32;
  DType narrowest = DType::Int64;
  for (const DTypeTraits& row : kDTypes) {
    if (ir::is_integer(row.dtype) && row.bytes < item_size(narrowest) && holds(row.dtype, a) &&
        holds(row.dtype, b))
      narrowest = row.dtype;
  }
  return narrowest;
}

DType common_type(const std::vector<Tensor>& operands) {
  std::optional<DType> strong;
  DType weak = DType::Bool;
  for (const Tensor& operand : operands) {
    const Handle& x = handle(operand);
    if (x.weak) {
      weak = promote(weak, x.dtype);
    } else {
      strong = promote(strong.value_or(x.dtype), x.dtype);
    }
  }
  if (!strong) return weak;
  return kind(weak) > kind(*strong) ? default_type(weak) : *strong;
}

DType strong_type(const std::vector<Tensor>& operands) {
  return all_weak(operands) ? default_type(common_type(operands)) : common_type(operands);
}

DType float_type(const std::vector<Tensor>& operands) {
  return all_weak(operands) ? DType::Float64 : promote(common_type(operands), DType::Float32);
}

ir::Interval range(DType dtype) {
  return {ir::to_integer(ir::lowest(dtype)), ir::to_integer(ir::highest(dtype))};
}

bool may_exceed(const Tensor& x, DType dtype) {
  if (!handle(x).weak || handle(x).dtype != DType::Int64 || !ir::is_integer(dtype)) return false;
  const auto index = handle(x).as_index();
  const ir::Interval bounds = index ? ir::bounds(*index) : ir::Interval{};
  return bounds.low < range(dtype).low || bounds.high > range(dtype).high;
}

}  // namespace tilewright::frontend
