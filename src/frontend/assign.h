// Writes, and memory for the tensors that need it: those that are partly overwritten, and results.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

// A new row-major buffer that holds the elements of `x`.
ir::Value to_buffer(const Operation& op, const Tensor& x);

// Refuses a scalar, which never changes.
void require_elements(const Operation& op, const Tensor& target);
// Refuses an in-place operation whose result the target cannot hold.
void require_same_kind(const Operation& op, const Tensor& target, DType result);
// Checks that `target` is writable, and gives `value` in a shape that broadcasts to the written part's.
Tensor fit_value(const Operation& op, const Tensor& target, const Tensor& value, const Dims& part);
// Puts the target in a buffer, for a Store to it. Gives the value, copied if the Store might change it.
Tensor begin_store(const Operation& op, const Tensor& target, const Tensor& value);

}  // namespace tilewright::frontend
