#pragma once

#include "backends/cpu/module.h"
#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::cpu {

// Tile IR as C++ over tilelib.
Module emit(const ir::Function& function, const Target& target);

}  // namespace tilewright::cpu
