#pragma once

#include "ir/function.h"

namespace tilewright {

// Whether to look for the user's races and reads of unwritten memory, in Tensor IR; see checker.h.
enum class Checks : uint8_t { Off, On };

// Runs a function of any level, plainly and on one thread: the oracle for every pass. `data` and `integers`
// are as for generated code. Every access is checked, and so is that no tile is read beyond its extent. The
// first of the function's failures, in program order, is thrown as an IndexError or a ValueError.
void interpret(const ir::Function& function, std::span<void* const> data, std::span<const int64_t> integers,
               Checks checks = Checks::Off);

}  // namespace tilewright
