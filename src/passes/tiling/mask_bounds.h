// Whether a mask may keep anything in a tile, by interval analysis.
#pragma once

#include "passes/tiling/mask.h"
#include "passes/tiling/window.h"

namespace tilewright::passes {

// What the analysis may read of data.
struct MaskReader {
  bool looks_up = false;  // integers in memory that are the same for the whole tile
  // If set, this gives the Minimum or Maximum of an integer formula over the tile.
  std::function<Index(const ir::Expr&, ir::Fn)> measure;
};

struct MaskBounds {
  Index may_keep;           // positive, unless the mask certainly keeps nothing
  bool is_rough = false;    // only the mask itself, at every point, can tell more
  bool needs_data = false;  // which the reader did not allow
};

// For the points of `reduction` within `spans`. It measures only what is the same along the reduced axes, or
// along all the others, or within the blocks of a table, which costs little beside the tile.
MaskBounds bound_mask(const Mask& mask, const ir::Op& reduction, const Window& spans,
                      const MaskReader& reader);

// If such an index is positive exactly for the first n values of `number`, returns n.
std::optional<Index> count_in_view(const Index& in_view, const Index& number);

}  // namespace tilewright::passes
