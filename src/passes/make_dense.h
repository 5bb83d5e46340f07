// An argument's outer strides are known only at run time, so a product cannot merge its short axes, such as
// the taps of a filter. It reads a dense buffer instead, which is the argument itself unless that has gaps.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

bool make_dense(ir::Function& function);

}  // namespace tilewright::passes
