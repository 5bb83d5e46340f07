#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Where a reduction over rows picks one item from each wide row of an intermediate, as a mean cross-entropy
// does from its logits, this stores the reduction's terms first. All that reads the intermediate then goes
// row by row, so it can be fused or banded. Returns whether it changed anything.
bool separate_picks(ir::Function& function);

}  // namespace tilewright::passes
