#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Cuts a long scan into blocks, if its other axes would leave cores idle. The blocks' totals are found in
// parallel and combined in order, and then each block is scanned from its start. Returns whether it changed
// anything.
bool split_scans(ir::Function& function, const Target& target);

}  // namespace tilewright::passes
