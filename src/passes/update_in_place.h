#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// A loop stores what it carries at the end of an iteration. Where the old value is no longer needed, this
// writes the new value directly over it, and redirects the new value's other readers there. Runs after
// inline_maps.
void update_in_place(ir::Function& function);

}  // namespace tilewright::passes
