#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::cpu {

bool can_follow(std::span<const ir::Op> chain, const ir::Op& next, const Target& target);

// Marks the operations of a task that can run in the loops of the one before them. See ir/chain.h.
void form_chains(ir::Region& region, const Target& target);

}  // namespace tilewright::cpu
