#pragma once

#include "ir/function.h"

namespace tilewright::cpu {

// Gathers launches into graphs: tells each task which earlier tasks touch what it does, and puts a Run
// wherever the code between launches needs their results.
void build_graphs(ir::Function& function);

}  // namespace tilewright::cpu
