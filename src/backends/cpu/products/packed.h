// The packed matmul, for a form that prepares a product for it.
#pragma once

#include "backends/cpu/product.h"

namespace tilewright::cpu {

// How many operands one accumulator lane takes in a step.
int dot_group(DType operand);

// Whether the matmul streams such rows through a table, which says where in a tile each step of the depth is.
bool has_offsets(const ir::Element& element, const ir::Axis& depth);

// Packs operand `side`. The other's `row_axes` number the rows, and only the first of them may have a tail.
// With a `shifted_lane`, the columns are read in place: they have offsets, and lie side by side along that
// axis.
ir::Value place_packed(passes::TaskBuilder& task, ir::Op op, int side, const std::vector<int>& row_axes,
                       const std::string& result, int shifted_lane = -1);

}  // namespace tilewright::cpu
