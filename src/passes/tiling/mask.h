// Finds the tiles that an index mask excludes entirely: causal, windowed, or beyond a length.
#pragma once

#include "passes/tiling/group.h"
#include "passes/tiling/window.h"

namespace tilewright::passes {

// An index that is positive unless the part of `producer` within `spans` certainly adds nothing to its
// result.
Index may_contribute(const Group& group, const ir::Op& producer, const Window& spans);

// If such an index is positive exactly for the first n values of `number`, returns n.
std::optional<Index> count_in_view(const Index& in_view, const Index& number);

}  // namespace tilewright::passes
