// Which dimension of a stored tensor is contiguous.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// That dimension, for the tensors in which it is not the last.
//
// A product over sliding windows is fastest with its other operand's columns in the lanes, so that each item
// of a window is broadcast from where it lies. What it makes, and all that is made from that, then keeps
// those columns innermost and the axes that windows slide along outside them. For images, that is channels
// last. Arguments and results lie as the caller has them.
std::map<ir::Value, int, ir::ValueLess> choose_innermost(const ir::Function& function, const Target& target);

}  // namespace tilewright::passes
