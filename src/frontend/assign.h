// Memory for tensors that need it: those that are partly overwritten, and results.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

// A new row-major buffer that holds the elements of `x`.
ir::Value to_buffer(const Operation& op, const Tensor& x);

}  // namespace tilewright::frontend
