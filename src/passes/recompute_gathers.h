// A few items that are gathered from a long axis of a tensor are computed again from its operands. A gather
// reads only memory, so the whole tensor would otherwise be stored, as logits are for the label's item.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

bool recompute_gathers(ir::Function& function);

}  // namespace tilewright::passes
