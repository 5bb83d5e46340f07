#pragma once

#include "ir/function.h"

namespace tilewright::device {

// Frees room in an accelerator's task: drops the tiles that nothing reads, and fills each starting value just
// before the operation that updates it, which can then do so in place.
void tidy(ir::Region& task);

}  // namespace tilewright::device
