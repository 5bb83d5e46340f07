#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Finds each contraction of exp(x - max(x)), with any scale factors, and makes it an ExpContract. That gives
// the maximum and the sum of the exponentials too, so one walk along the axis replaces three, and x is needed
// only a block at a time. Runs on stages. Returns whether it changed anything.
bool online_softmax(ir::Function& function);

}  // namespace tilewright::passes
