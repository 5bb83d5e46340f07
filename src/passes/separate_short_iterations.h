// A parallel loop over ragged pieces of little work, such as the bags of an embedding, becomes two. The short
// iterations run as one task each. Only the long ones pay for a graph of their own.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

bool separate_short_iterations(ir::Function& function, const Target& target);

}  // namespace tilewright::passes
