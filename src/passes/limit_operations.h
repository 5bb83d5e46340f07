#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Throws CompileError for a function that would take many minutes to plan and compile.
void limit_operations(const ir::Function& function);

}  // namespace tilewright::passes
