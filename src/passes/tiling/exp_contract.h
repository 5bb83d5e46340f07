#pragma once

#include "passes/tiling/fold.h"
#include "passes/tiling/group.h"

namespace tilewright::passes {

// Places an ExpContract over one tile as plain instructions, and gives its three results. `leading` is the
// rank of the last two. Empty if the tile does not suit `form`.
State place_exp_contract(TaskBuilder& task, const ir::Op& op, int leading, Form form);

}  // namespace tilewright::passes
