// A matmul with a few rows wants the weights streamed past them, and one with many wants the weights packed.
// So a group with a run-time row count is planned for each end.
#pragma once

#include "passes/tiling/search.h"

namespace tilewright::passes {

struct Plans {
  Schedule many;
  std::optional<Schedule> few;
  Cycles cycles = Plan{}.cycles;  // with the schedule that suits each case

  [[nodiscard]] bool is_possible() const { return cycles.cases[0] < kImpossible; }
};

// As search_schedule. `start` may hold schedules of smaller groups.
Plans search_plans(const ir::Function& function, const Group& group, const CostModel& model,
                   const Target& target, const Plans* start, bool afresh);

// A schedule, and an index that is 1 in the calls that should use it and 0 in the others.
struct Version {
  Schedule schedule;
  Index chosen = 1;
  bool is_few = false;
  std::string condition;   // the same, in words
  ir::Substitution known;  // what is then so of the sizes
};

// Both, unless one loses little at the other's end.
std::vector<Version> choose_versions(const ir::Function& function, const Group& group, const Plans& plans,
                                     const CostModel& model, const Target& target);

}  // namespace tilewright::passes
