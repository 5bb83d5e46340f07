#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::cpu {

// In the Tile IR of a loop that runs as one task: chains a reduction of what has just been stored to the
// store, so that it takes the values from registers.
void reduce_while_storing(ir::Function& function, std::vector<ir::Op>& ops, const Target& target);

}  // namespace tilewright::cpu
