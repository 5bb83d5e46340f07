#pragma once

#include "ir/effects.h"
#include "ir/target.h"

namespace tilewright::device {

// Breaks the operations of a task into the forms of instructions.h. `local` are the buffers that lie in the
// task. False if a tile has more axes than the instructions.
bool select_instructions(ir::Function& function, ir::Region& task, const ir::Values& local,
                         const Target& target);

// The tiles that a matrix core writes: what products give, and what carries that round loops.
ir::Values sums_of(const ir::Region& task);

}  // namespace tilewright::device
