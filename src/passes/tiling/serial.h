// Loops whose turns are too small to share among cores. Such a loop runs within one task, with no graph for
// each turn.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Of a Loop in Tensor IR.
bool has_small_turns(const ir::Op& loop, const Target& target);

// In the Tile IR of such a turn: lets a reduction of what has just been stored ride along with the store.
void reduce_while_storing(ir::Function& function, std::vector<ir::Op>& ops, const Target& target);

}  // namespace tilewright::passes
