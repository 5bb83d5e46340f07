#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Gives each tile its place in a worker's scratch, and lets workspace be reused. Arrays share memory
// when their lives do not meet, and a carried tile is updated in place where that is safe.
void plan_buffers(ir::Function& function, const Target& target);

}  // namespace tilewright::passes
