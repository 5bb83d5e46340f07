#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Removes the degenerate cases from Tensor IR: axes that are statically empty, indices along axes of one
// point, and reductions of one term. Merges operations that compute the same thing.
void simplify(ir::Function& function);

}  // namespace tilewright::passes
