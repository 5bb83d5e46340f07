#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Inlines each Map into the expressions that read it, wherever that repeats no work and no Store intervenes,
// and drops what nothing reads. If float64 cannot be stored, arithmetic on Python floats is repeated wherever
// it is used.
void inline_maps(ir::Function& function, bool stores_float64);

}  // namespace tilewright::passes
