// A copy from memory into a tile stalls on its loads, while a matmul leaves memory idle. So each matmul of a
// task prefetches what the copies after it will read, in this iteration of their loop or the next.
#pragma once

#include <map>

#include "ir/function.h"

namespace tilewright::cpu {

// Each is a Map that reads one element of a buffer, using only symbols that are in scope at the matmul. Its
// last axis is contiguous, and one or two before it number the rows.
using Lookahead = std::map<const ir::Op*, std::vector<ir::Op>>;

Lookahead plan_lookahead(const ir::Op& launch);

}  // namespace tilewright::cpu
