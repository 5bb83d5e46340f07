// A strip of columns maps to few cache sets, so a loop that keeps updating one works on a dense copy.
#pragma once

#include "passes/loops/independent_axis.h"

namespace tilewright::passes {

// Whether every iteration writes one box of `buffer`, and touches no other.
bool can_copy_locally(const ir::Op& loop, const LoopFacts& facts, const ir::Value& buffer);

// An operation that copies those boxes of `buffers` in, runs `loop` on the copies, and copies them back.
ir::Op with_local_copies(ir::Function& function, ir::Op loop, const std::vector<ir::Value>& buffers);

}  // namespace tilewright::passes
