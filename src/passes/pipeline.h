#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Sees the function after each pass.
using Observer = std::function<void(std::string_view pass, const ir::Function&)>;

// Tensor IR in, Tile IR out.
ir::Function lower(ir::Function function, const Target& target, const Observer& observer = nullptr);

}  // namespace tilewright::passes
