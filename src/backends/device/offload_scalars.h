#pragma once

#include "ir/function.h"

namespace tilewright::device {

// For an accelerator, whose memory the host can read only by waiting for it. Scalar code that touches
// tensors, such as a check of a page table, becomes a task, unless the host needs its values for sizes or
// branches.
//
// If `spreads_checks`, a loop that only checks becomes a launch, with a task for each iteration.
void offload_scalars(ir::Function& function, bool spreads_checks);

// Whether a loop only checks values, so that its iterations may run in any order.
bool only_checks(const ir::Op& loop);

}  // namespace tilewright::device
