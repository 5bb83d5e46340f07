#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// For a machine whose tiles have fixed sizes: rewrites each sort along a run-time axis as passes over memory.
// Returns whether there was one.
bool sort_in_passes(ir::Function& function);

}  // namespace tilewright::passes
