#pragma once

#include "passes/tiling/cost.h"
#include "passes/tiling/group.h"

namespace tilewright::passes {

struct Plan {
  Schedule schedule;
  double score;  // infinite if no schedule could be built
};

// The best schedule that a local search finds. It starts from each of `starts`, which may be schedules of
// smaller groups, and from scratch as well if `afresh`.
Plan search_schedule(const ir::Function& function, const Group& group, const CostModel& model,
                     const Target& target, std::span<const Schedule> starts, bool afresh);

}  // namespace tilewright::passes
