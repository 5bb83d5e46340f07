// Loops whose turns are too small to share among cores. Such a loop runs within one task, with no graph for
// each turn.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Of a Loop in Tensor IR.
bool has_small_turns(const ir::Op& loop, const Target& target);

}  // namespace tilewright::passes
