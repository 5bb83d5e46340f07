#pragma once

#include "passes/tiling/group.h"
#include "passes/tiling/task_builder.h"

namespace tilewright::passes {

// The narrowest type that holds `operand` exactly and that the target can multiply.
DType dot_type(DType operand, const Target& target);

// The reduced axis that a matmul's inner loop runs along. A packed form takes the others one point at a time.
const ir::Axis& depth_axis(const ir::Op& contract);

// Places a Contract over one tile, with the conversions and the packing that `form` needs. Null if the tile
// does not suit that form.
ir::Value place_contraction(TaskBuilder& task, ir::Op op, Form form, const std::string& name);

}  // namespace tilewright::passes
