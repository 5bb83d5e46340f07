// What an accelerator cannot do is refused here, with a CompileError at the user's line.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::device {

// Of Tensor IR: types that the device lacks, and rows that must be whole but have a run-time length.
void verify_expressible(const ir::Function& function, const Target& target);

// Of Tile IR: tiles that break the device's capacities, alignment or types.
void verify_plan(const ir::Function& function, const Target& target);

}  // namespace tilewright::device
