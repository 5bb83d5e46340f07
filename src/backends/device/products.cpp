#include "backends/device/products.h"

#include "backends/device/device.h"
#include "ir/access.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/widening.h"
#include "support/support.h"

namespace tilewright::device {

using namespace ir;
using namespace passes;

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

namespace {

// The axes of a product of two matrices. The rows are those of operand `left`.
struct MatrixAxes {
  int row;
  int column;
  int depth;
  int left;
};

// Nothing unless the tile, of a Contract or an ExpContract, is such a product.
std::optional<MatrixAxes> matrix_axes(const Op& op, int left) {
  MatrixAxes axes{-1, -1, -1, left};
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

// Makes the operands tiles, so that each item is read from memory only once.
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

class MatrixUnit : public Form {
 public:
  constexpr MatrixUnit(int left, std::string_view name) : Form(name, "on the matrix unit"), left_(left) {}

  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override {
    return contains(device_of(target).multiplied, operand) ? operand : dot_type(operand, target);
  }

  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& onto) const override {
    const Device& device = device_of(task.target);
    const DType dtype = operand_type(op.operands[0].dtype(), task.target);
    const MatrixAxes axes = axes_of(op);
    if (!contains(device.multiplied, dtype)) throw Unschedulable("the matrix unit cannot multiply this type");
    for (Expr& operand : op.operands) operand = converted(operand, dtype);
    stage_operands(task, op, axes);
    if (left_ == 1) std::swap(op.operands[0], op.operands[1]);
    op.kind = Contract{RegisterTile{axes.row, axes.column, device.matrix_block, 1}};
    op.lane = axes.column;
    if (onto) op.inputs = {onto};
    op.results = {new_tile(task, op, result, accumulator_type(dtype), op.lane)};
    return task.place(std::move(op))[0];
  }

  [[nodiscard]] bool stages_operands() const override { return true; }

  // An online softmax rescales the sums between blocks, which only threads can do where they lie.
  [[nodiscard]] bool accumulates(const Op& producer, const Target& target) const override {
    return producer.is<Contract>() ||
           (device_of(target).has_threads && producer.results[0]->rank() > producer.results[1]->rank());
  }

  [[nodiscard]] int innermost_of_sums(const Op& op) const override { return axes_of(op).column; }

 private:
  [[nodiscard]] MatrixAxes axes_of(const Op& op) const {
    const std::optional<MatrixAxes> axes = matrix_axes(op, left_);
    if (!axes)
      throw Unschedulable("the matrix unit needs a tile with one axis each of rows, columns and depth");
    return *axes;
  }

  int left_;
};

class StagedSum : public PlainForm {
 public:
  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& onto) const override {
    if (const auto axes = matrix_axes(op, 0)) stage_operands(task, op, *axes);
    return PlainForm::place(task, std::move(op), result, onto);
  }
};

}  // namespace

std::span<const Form* const> product_forms() {
  static const MatrixUnit kAsWritten(0, "matrix");
  static const MatrixUnit kTransposed(1, "matrix_transposed");
  static const StagedSum kPlain;
  static const std::array<const Form*, 3> kForms{&kAsWritten, &kTransposed, &kPlain};
  return kForms;
}

}  // namespace tilewright::device
