#pragma once

#include "ir/function.h"

namespace tilewright::cpu {

// Gives each tile its place in a worker's scratch, and lets workspace be reused. Arrays share memory when
// their live ranges do not overlap, and a carried tile is updated in place where that is safe.
void plan_buffers(ir::Function& function);

}  // namespace tilewright::cpu
