#pragma once

#include "ir/effects.h"

namespace tilewright::passes {

// Finds where a long region repeats itself, as a model's layers do, and returns the tensors that pass from
// one repetition to the next. If those stay in memory, every repetition gets the same groups, which are
// searched and compiled once. If the first repetition reads an argument in place of such a tensor, the
// argument is copied into a tensor, so that it matches the others.
ir::Values cut_layers(ir::Function& function);

}  // namespace tilewright::passes
