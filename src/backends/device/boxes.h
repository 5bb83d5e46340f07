// Copies of a box of a tensor into a tile, which a GPU makes without a thread's help for each item.
#pragma once

#include "backends/device/placement.h"

namespace tilewright::device {

struct Side {
  Index origin;
  int64_t size = 0;  // 0 if the tile lacks this dimension
};

// The sides of the box that the fetch `op` copies, if it is one. Past the tensor's end the tile gets zeros.
std::optional<std::vector<Side>> box_of(const ir::Op& op, const Placement& placement);

// Whether the copy engine (TMA) can make that copy.
bool suits_copy_engine(const ir::Op& op, const Placement& placement);

}  // namespace tilewright::device
