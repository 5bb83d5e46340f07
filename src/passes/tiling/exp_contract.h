#pragma once

#include "passes/tiling/fold.h"
#include "passes/tiling/group.h"

namespace tilewright::passes {

// Places an ExpContract over one tile as simpler operations, and gives its three results; nothing if the tile
// does not suit `form`. The last two have the first `leading` axes. They take in the results `before`, of the
// earlier blocks, if there are any.
State place_exp_contract(TaskBuilder& task, const ir::Op& op, int leading, Form form,
                         const State& before = {});

}  // namespace tilewright::passes
