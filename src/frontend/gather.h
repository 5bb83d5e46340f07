// Subscripts with integer tensors among them: NumPy's advanced indexing.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

bool is_advanced(const std::vector<Subscript>& subscripts);

Tensor gather(const Operation& op, const Tensor& x, const std::vector<Subscript>& subscripts);
void scatter(const Operation& op, const Tensor& target, const std::vector<Subscript>& subscripts,
             const Tensor& value);

}  // namespace tilewright::frontend
