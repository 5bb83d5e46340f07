// The iterations of a ragged batch each write their own stretch of some tensor's rows. Then they can share
// workspace and a grid that have as many rows as that tensor, though nothing bounds one stretch more tightly.
#pragma once

#include "ir/function.h"

namespace tilewright::device {

// No two iterations have any of [start, start + count) in common, and all of it lies within [0, total).
struct OwnRows {
  Index start;
  Index count;  // a symbol
  Index total;
};

// Of a parallel loop in Tensor IR. They are known wherever an operation has an axis of `count` points.
std::optional<OwnRows> find_own_rows(const ir::Op& loop);

// The size of the blocks, if `extent` is the number of blocks in `count` rows, or in at most some of them.
std::optional<int64_t> block_of(const Index& extent, const Index& count);

}  // namespace tilewright::device
