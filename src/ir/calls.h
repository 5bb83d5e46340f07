#pragma once

#include "ir/function.h"

namespace tilewright::ir {

bool has_calls(const Function& function);

// Replaces each Call by a copy of what it calls, and drops the definitions. This is what a call means, so
// operations fuse across it as they do within one function.
void expand_calls(Function& function);

}  // namespace tilewright::ir
