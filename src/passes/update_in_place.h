#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// A loop stores what it carries at the end of an iteration. Where the old value is no longer needed by then, this
// makes the new one straight in its place, and has its other readers find it there. Runs on operations.
void update_in_place(ir::Function& function);

}  // namespace tilewright::passes
