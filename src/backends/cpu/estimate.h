#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::cpu {

// See Backend::estimate.
double estimate(std::span<const ir::Op> ops, std::vector<int64_t> values, const Target& target);

}  // namespace tilewright::cpu
