// How many of a loop's blocks a mask keeps, for the cost model.
#pragma once

#include "ir/function.h"

namespace tilewright::cpu {

// What defines a symbol: an axis of a launch or a loop, or else a Let.
using Definition = std::variant<const ir::Axis*, const ir::Let*>;

// The share of the innermost axis's points at which `condition` is positive, in a typical task. `values` has
// the run-time sizes, and `definitions` all the other symbols, in order.
double share_kept(const Index& condition, std::span<const Definition> definitions,
                  std::vector<int64_t> values);

}  // namespace tilewright::cpu
