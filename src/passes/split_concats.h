// A reduction along products that were concatenated becomes one along each piece, so the pieces are never
// joined in memory. That keeps attention in one pass when a sink or a prefix is joined to its scores.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

bool split_concats(ir::Function& function);

}  // namespace tilewright::passes
