#pragma once

#include "passes/tiling/search.h"

namespace tilewright::passes {

// A schedule, and an index that is 1 in the calls that should use it and 0 in the others.
struct Version {
  Schedule schedule;
  Index chosen = 1;
};

// A matmul with a few rows wants the weights streamed past them, and one with many wants the weights packed.
// Where `plan`, which serves all sizes, loses much at either end, this gives a schedule for each end instead.
std::vector<Version> choose_versions(const ir::Function& function, const Group& group, const Plan& plan,
                                     const CostModel& model, const Target& target);

}  // namespace tilewright::passes
