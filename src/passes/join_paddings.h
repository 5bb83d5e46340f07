#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Padding along several axes is a Concat for each, and each copies the whole tile. This leaves only the last
// axis's, which then reads the nearest row there is, and chooses between that and the constant. Returns
// whether it changed anything. What it no longer needs is left for `inline_maps` to drop.
bool join_paddings(ir::Function& function);

}  // namespace tilewright::passes
