// What an operation does to arrays, with all that is nested in it.
#pragma once

#include <set>

#include "ir/function.h"

namespace tilewright::ir {

using Values = std::set<Value, ValueLess>;

struct Effects {
  Values reads;   // tensors, tiles and buffers
  Values writes;  // buffers
};

Effects effects_of(const Op& op);
bool intersect(const Values& a, const Values& b);

// Whether the program may go on anywhere but at the next operation, or do so more than once.
inline bool is_control(const Op& op) { return op.is<Loop>() || op.is<If>() || op.is<Break>(); }

// Visits a region and each region within it, the inner ones first.
void for_each_region(Region& region, const std::function<void(Region&)>& visit);

}  // namespace tilewright::ir
