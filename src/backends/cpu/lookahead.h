// A copy from memory into a tile has nothing to do while it waits, and a matmul leaves memory idle. So each
// matmul of a task fetches what the copies after it will read, in this iteration of their loop or the next.
#pragma once

#include <map>

#include "ir/function.h"

namespace tilewright::cpu {

// Each is a Map that reads one element of a buffer, contiguous along its lanes, in terms that the matmul
// knows.
using Lookahead = std::map<const ir::Op*, std::vector<ir::Op>>;

Lookahead plan_lookahead(const ir::Op& launch);

}  // namespace tilewright::cpu
