// A score to which a mask adds -inf is absent, whatever it held.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

// `scores`, or if they are a sum, a copy in `dtype` that is -inf wherever one of its terms is.
Tensor with_added_masks(const Operation& op, const Tensor& scores, DType dtype);

}  // namespace tilewright::frontend
