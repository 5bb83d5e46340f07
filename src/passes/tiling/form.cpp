#include "passes/tiling/form.h"

#include "passes/tiling/layout.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

DType PlainForm::operand_type(DType operand, const Target& /*target*/) const {
  return accumulator_type(operand);
}

Value PlainForm::place(TaskBuilder& task, Op op, const std::string& result, const Value& /*onto*/) const {
  op.operands = {contraction_term(op)};
  op.kind = Reduce{Fn::Add};
  return place_nest(task, std::move(op), result)[0];
}

const Axis& depth_axis(const Op& contract) {
  const Axis* deepest = nullptr;
  const auto size = [](const Axis& axis) { return axis.extent.constant().value_or(kLongAxis); };
  for (const Axis& axis : contract.axes) {
    if (axis.role == Role::Reduced && (deepest == nullptr || size(axis) >= size(*deepest))) deepest = &axis;
  }
  if (deepest == nullptr) internal_error("a contraction has no reduced axis");
  return *deepest;
}

DType dot_type(DType operand, const Target& target) {
  if (fits_bfloat16(operand) && target.dot_bfloat16) return DType::BFloat16;
  switch (operand) {
    case DType::Bool:
    case DType::Int8:
      if (target.dot_int8) return DType::Int8;
      [[fallthrough]];
    case DType::UInt8:
    case DType::Int16: return target.dot_int16 ? DType::Int16 : DType::Int32;
    default: return accumulator_type(operand);
  }
}

}  // namespace tilewright::passes
