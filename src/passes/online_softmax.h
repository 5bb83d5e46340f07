#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Finds each contraction of exp(x - max(x)), with any scale factors, and makes it an ExpContract. That gives
// the maximum and the sum of the exponentials too, so one pass along the axis replaces three, and x is needed
// only a block at a time. Runs after inline_maps. Returns whether it changed anything. Values of a run-time
// width need a target with dynamic tiles.
bool online_softmax(ir::Function& function, bool has_dynamic_tiles);

}  // namespace tilewright::passes
