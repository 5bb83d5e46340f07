#pragma once

#include "ir/function.h"
#include "ir/target.h"
#include "passes/options.h"

namespace tilewright::passes {

// Tensor IR in, Tile IR out.
ir::Function lower(ir::Function function, const Target& target, const Options& options = {});

}  // namespace tilewright::passes
