// When TileLang moves several items between memory and a thread's registers in one instruction.
#pragma once

#include "backends/device/placement.h"

namespace tilewright::tilelang {

inline constexpr int64_t kWidestAccess = 16;  // bytes

// Whether it has arithmetic that TileLang does one item at a time, and with that all the loads and stores
// of the same loop.
bool is_done_item_by_item(const ir::Expr& expr, bool relaxed);

// The greatest power of two, up to `most`, that is known to divide a size in this task.
int64_t known_factor(const Index& size, const ir::Region& task, int64_t most);

// How many neighbouring items of global memory a thread could take at once, along the last of these loops.
int64_t run_length(const ir::Element& element, const ir::Op& op, const device::Nest& nest,
                   const device::Placement& placement);

}  // namespace tilewright::tilelang
