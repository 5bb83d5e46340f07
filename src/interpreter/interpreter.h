#pragma once

#include "ir/function.h"

namespace tilewright {

// Runs a function of any level, plainly and on one thread: the oracle for every pass. `data` and `integers`
// are as for generated code. Every access is checked, and so is that no tile is read beyond its extent.
void interpret(const ir::Function& function, std::span<void* const> data, std::span<const int64_t> integers);

}  // namespace tilewright
