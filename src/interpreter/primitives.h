// What each primitive computes.
#pragma once

#include "interpreter/memory.h"

namespace tilewright::interpreter {

// Allocates the operation's results, and fills them.
void run_primitive(const ir::Function& function, const ir::Op& op, Memory& memory);

}  // namespace tilewright::interpreter
