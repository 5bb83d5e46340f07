#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Moves each Map into the expressions that read it, wherever that repeats no work and no Store intervenes,
// and drops what nothing reads. The operations that remain are called stages.
void inline_maps(ir::Function& function);

}  // namespace tilewright::passes
