#pragma once

#include "ir/function.h"

namespace tilewright::ir {

// Throws InternalError, naming `producer`, if the function breaks a rule of function.h.
void verify(const Function& function, std::string_view producer);

}  // namespace tilewright::ir
