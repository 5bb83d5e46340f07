#pragma once

#include "ir/function.h"

namespace tilewright::device {

// An operand of `op` in the functions that a vector core has, as far as that can be done. Those are few, and
// almost all of float32; a condition can only be a comparison that feeds a choice.
ir::Expr in_vector_functions(const ir::Expr& expr, const ir::Op& op);

}  // namespace tilewright::device
