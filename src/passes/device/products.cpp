#include "passes/device/products.h"

#include "ir/access.h"
#include "ir/device.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/matmul.h"
#include "passes/tiling/widening.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

std::optional<MatrixAxes> matrix_axes(const Op& op, Form form) {
  MatrixAxes axes{-1, -1, -1, form == Form::PackLeft ? 1 : 0};
  for (int a = 0; a < length(op.axes); ++a) {
    const Axis& axis = op.axes[a];
    if (is_unit(axis)) continue;
    const bool in_left = op.operands[axes.left].depends_on(axis.var);
    const bool in_right = op.operands[1 - axes.left].depends_on(axis.var);
    int& slot = axis.role == Role::Reduced ? axes.depth : in_left ? axes.row : axes.column;
    if (slot >= 0 || (axis.role == Role::Free && in_left == in_right)) return std::nullopt;
    slot = a;
  }
  return std::min({axes.row, axes.column, axes.depth}) < 0 ? std::nullopt : std::optional(axes);
}

Element staged(TaskBuilder& task, const Op& reader, const Expr& expr, const std::vector<int>& axes) {
  Substitution units;
  for (const Axis& axis : reader.axes) {
    if (is_unit(axis)) units.set(axis.var, 0);
  }
  Op map = substitute(map_over(task, reader, expr, axes), units);
  map.lane = length(axes) - 1;
  const std::vector<const Element*> read = expr.elements();
  return {place_nest(task, std::move(map), read.empty() ? "index" : read[0]->value->name + "_tile")[0],
          vars_of(reader, axes)};
}

void stage_operands(TaskBuilder& task, Op& op, const MatrixAxes& axes) {
  for (const int side : {0, 1}) {
    Expr& operand = op.operands[side];
    const int own = side == axes.left ? axes.row : axes.column;
    // Matrix units take bytes only with the depth contiguous.
    const Op copy{.kind = Map{}, .axes = op.axes, .operands = {operand}};
    const bool is_deep =
        item_size(operand.dtype()) == 1 || best_lane(copy, task.target, {own, axes.depth}) == axes.depth;
    operand = read(
        staged(task, op, operand, is_deep ? std::vector{own, axes.depth} : std::vector{axes.depth, own}));
  }
}

Value place_matrix_product(TaskBuilder& task, Op op, Form form, const std::string& name, const Value& onto) {
  const Device& device = *task.target.device;
  const DType dtype = dot_type(op.operands[0].dtype(), task.target);
  const std::optional<MatrixAxes> axes = matrix_axes(op, form);
  if (!axes || form == Form::DotProducts || !contains(device.multiplied, dtype)) return nullptr;
  for (Expr& operand : op.operands) operand = converted(operand, dtype);
  stage_operands(task, op, *axes);
  if (axes->left == 1) std::swap(op.operands[0], op.operands[1]);
  op.kind = Contract{RegisterTile{axes->row, axes->column, device.matrix_block, 1}};
  op.lane = axes->column;
  if (onto) op.inputs = {onto};
  op.results = {new_tile(task, op, name, accumulator_type(dtype), op.lane)};
  return task.place(std::move(op))[0];
}

}  // namespace tilewright::passes
