// Contractions on an accelerator, whose operands must first be copied to where its cores can read them.
#pragma once

#include "passes/tiling/group.h"
#include "passes/tiling/task_builder.h"

namespace tilewright::passes {

// The axes of a plain product of two matrices. The rows are those of operand `left`.
struct MatrixAxes {
  int row;
  int column;
  int depth;
  int left;
};

// Nothing unless the tile is such a product. Of a Contract or an ExpContract.
std::optional<MatrixAxes> matrix_axes(const ir::Op& op, Form form);

// A new tile that holds `expr` over some axes of `reader`, the last of them innermost.
ir::Element staged(TaskBuilder& task, const ir::Op& reader, const ir::Expr& expr,
                   const std::vector<int>& axes);

// Makes the operands of a Contract tiles, so that a Plain form reads each item from memory only once.
void stage_operands(TaskBuilder& task, ir::Op& op, const MatrixAxes& axes);

// Places a Contract on the matrix unit; its sum starts from `onto`, if that is not null. Null if the unit
// cannot do it.
ir::Value place_matrix_product(TaskBuilder& task, ir::Op op, Form form, const std::string& name,
                               const ir::Value& onto = nullptr);

}  // namespace tilewright::passes
