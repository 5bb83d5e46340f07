#pragma once

#include "ir/function.h"

namespace tilewright::ir {

// The function as text: all that decides its meaning and its code, and so no source locations.
Listing print(const Function& function);

}  // namespace tilewright::ir
