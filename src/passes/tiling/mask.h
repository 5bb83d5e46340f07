// The masks of a group's reductions, however they are written.
#pragma once

#include "passes/tiling/group.h"

namespace tilewright::passes {

struct Mask {
  ir::Expr kept;       // a bool over the reduction's axes: a point where it is false adds nothing
  bool saves_product;  // a tile that is skipped would have been multiplied, so it is worth reading data for
};
using Masks = std::map<const ir::Op*, Mask>;

Masks find_masks(const Group& group);

// As a user would write it.
std::string describe(const Mask& mask, const ir::Op& reduction);

}  // namespace tilewright::passes
