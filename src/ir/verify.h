#pragma once

#include "ir/function.h"

namespace tilewright::ir {

// Throws InternalError, naming `producer`, unless the function keeps the rules of function.h.
void verify(const Function& function, std::string_view producer);

}  // namespace tilewright::ir
