#pragma once

#include "ir/function.h"

namespace tilewright::device {

// Where a product's right operand is a copy of part of an earlier one's, it reads that tile instead. In
// latent attention the values are such a part of the keys.
void share_operands(ir::Region& task);

}  // namespace tilewright::device
