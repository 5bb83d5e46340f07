// Loops whose iterations are too small to spread over cores. Such a loop runs within one task, with no graph
// for each iteration.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// An axis of run-time size must be known to be no longer than this.
inline constexpr int64_t kLongestSerialAxis = 1024;

// The most bytes that an array can have: infinity if nothing bounds its sizes.
double most_bytes(const ir::Array& array);

// Of a Loop in Tensor IR.
bool has_small_iterations(const ir::Op& loop, const Target& target);

}  // namespace tilewright::passes
