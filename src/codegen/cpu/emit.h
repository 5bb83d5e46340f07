#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::cpu {

// Tile IR as one C++ file over tilelib, which defines `tilewright_kernel`.
ir::Listing emit(const ir::Function& function, const Target& target);

}  // namespace tilewright::cpu
