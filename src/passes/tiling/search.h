#pragma once

#include "passes/tiling/cost.h"
#include "passes/tiling/group.h"

namespace tilewright::passes {

inline constexpr double kImpossible = std::numeric_limits<double>::infinity();

struct Plan {
  Schedule schedule;
  Cycles cycles{{kImpossible, kImpossible, kImpossible}};

  [[nodiscard]] bool is_possible() const { return cycles.cases[0] < kImpossible; }
};

// The best schedule that a local search finds. It starts from each of `starts`, which may be schedules of
// smaller groups, and from scratch as well if `afresh`.
Plan search_schedule(const ir::Function& function, const Group& group, const CostModel& model,
                     const Target& target, std::span<const Schedule> starts, bool afresh);

}  // namespace tilewright::passes
