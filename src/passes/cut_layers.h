#pragma once

#include "ir/effects.h"

namespace tilewright::passes {

// Finds where a long region repeats itself, as a model's layers do, and gives the tensors that pass from one
// repetition to the next. If those stay in memory, every repetition gets the same groups, which are searched
// and compiled once. An argument that enters the first in such a tensor's place is copied into one.
ir::Values cut_layers(ir::Function& function);

}  // namespace tilewright::passes
