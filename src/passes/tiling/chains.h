#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Marks the operations of a task that can run in the loops of the one before them. See ir/chain.h.
void form_chains(ir::Region& region, const Target& target);

}  // namespace tilewright::passes
