#pragma once

#include "ir/function.h"

namespace tilewright::device {

// For an accelerator, whose memory the host can read only by waiting for it. Scalar code that touches
// tensors, such as a check of a page table, becomes a task, unless the host needs its values for sizes or
// branches.
void offload_scalars(ir::Function& function);

}  // namespace tilewright::device
