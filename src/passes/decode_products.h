#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Finds the products whose weights are decoded from packed storage, and gives each its Decoding in place of
// the operations that spelled it out. Moves a scale that whole rows of narrow weights share out of the sum.
// Returns whether it changed anything.
bool decode_products(ir::Function& function);

}  // namespace tilewright::passes
