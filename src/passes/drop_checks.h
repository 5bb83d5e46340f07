#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Makes a Map of each check of indices that cannot fail, as `table[codes & 15]` cannot. Returns whether there
// was one.
bool drop_checks(ir::Function& function);

}  // namespace tilewright::passes
