#pragma once

#include "ir/function.h"
#include "ir/target.h"
#include "passes/options.h"

namespace tilewright::passes {

// Tiles a sequential loop along its independent axes, such as the heads of a recurrence. Each block of such
// an axis runs the whole loop by itself, so blocks run in parallel with no barrier between iterations, and
// what a block carries stays in the first-level cache. Runs after inline_maps.
void split_loops(ir::Function& function, const Target& target, const Options& options);

}  // namespace tilewright::passes
