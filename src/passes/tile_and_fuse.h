#pragma once

#include "ir/effects.h"
#include "ir/function.h"
#include "ir/target.h"
#include "passes/options.h"

namespace tilewright::passes {

// Turns the operations of Tensor IR into launches of Tile IR. It decides which operations are computed tile
// by tile inside the tasks that read them, and which are written to workspace; tiling/ does the rest.
void tile_and_fuse(ir::Function& function, const Target& target, const Options& options,
                   const ir::Values& between_layers);

}  // namespace tilewright::passes
