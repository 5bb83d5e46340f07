#pragma once

#include "ir/target.h"
#include "passes/tiling/group.h"

namespace tilewright::passes {

// The Tile IR of one group under one schedule: a Launch, after whatever it needs set up. Nothing if that
// schedule cannot be built. `function` only numbers the new symbols and tiles.
//
// It works by demand. A tile of a Store needs a window of each tensor that it reads; that window of a stage
// needs windows of its own operands, and so on back to memory. Nothing here knows more of an operation than
// its axes and how its operands are indexed by them.
std::optional<std::vector<ir::Op>> tile_group(ir::Function& function, const Group& group,
                                              const AxisClasses& classes, const Schedule& schedule,
                                              const Target& target);

}  // namespace tilewright::passes
