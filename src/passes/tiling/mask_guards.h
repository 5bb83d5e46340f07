// Skips the blocks of a reduction in which its mask keeps nothing.
#pragma once

#include "passes/tiling/mask_bounds.h"
#include "passes/tiling/reduction_loop.h"

namespace tilewright::passes {

// What this needs of the tiler.
struct BlockMaker {
  // The block's spans, such that what uses them stays within the guard that has this symbol.
  std::function<Window(const Index& guard)> within;
  // An operation of the Tensor IR on a box of its points.
  std::function<ir::Op(const ir::Op&, const Window&)> on_box;
};

// Opens up to three guards, each dearer and sharper than the last: by the positions, by the extremes of the
// data that the rows and the columns have, and by the mask at every point. `spans` may stick out past the
// axes' ends. Returns the block's spans within the guards.
Window guard_block(TaskBuilder& task, ReductionLoop& loop, const ir::Op& reduction, const Mask& mask,
                   const Window& spans, const BlockMaker& maker);

}  // namespace tilewright::passes
