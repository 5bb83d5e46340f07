// Most iterations of a loop have a block with no tail, which no mask cuts. They can skip those tests.
#pragma once

#include "backends/device/placement.h"

namespace tilewright::device {

struct WholeBlock {
  Index is_cut;                // positive unless the block is whole
  std::vector<ir::Op> ops;     // for a whole block, without their masks
  std::vector<Index> extents;  // those that then fill their tiles
};

// Whether `op` can be among those given to `whole_block`.
bool has_whole_version(const ir::Op& op, const Placement& placement);
// Of consecutive operations. Nothing if they test nothing.
std::optional<WholeBlock> whole_block(std::span<const ir::Op> ops, const Placement& placement);

}  // namespace tilewright::device
