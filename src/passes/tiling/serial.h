// Loops whose iterations are too small to spread over cores. Such a loop runs within one task, with no graph
// for each iteration.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Of a Loop in Tensor IR.
bool has_small_iterations(const ir::Op& loop, const Target& target);

}  // namespace tilewright::passes
