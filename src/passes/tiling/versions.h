// A matmul with a few rows wants the weights streamed past them, and one with many wants the weights packed.
// So a group with a run-time row count is planned twice: for few rows and for many.
#pragma once

#include "passes/tiling/search.h"

namespace tilewright::passes {

struct Plans {
  Schedule many;
  std::optional<Schedule> few;
  Cycles cycles = Plan{}.cycles;  // with the schedule that suits each case
  std::string obstacle;           // if it is impossible

  [[nodiscard]] bool is_possible() const { return cycles.cases[0] < kImpossible; }
};

// As search_schedule. `start` may hold schedules of smaller groups.
Plans search_plans(const ir::Function& function, const Group& group, const CostModel& model,
                   const Plans* start, bool afresh);

// The largest row count at which the schedule for few rows runs. It is kNeverFew or kAlwaysFew if one
// schedule is nearly as good at both extremes.
using Crossover = int64_t;
inline constexpr Crossover kNeverFew = -1;
inline constexpr Crossover kAlwaysFew = std::numeric_limits<int64_t>::max();
Crossover find_crossover(const ir::Function& function, const Group& group, const Plans& plans,
                         const CostModel& model);

// A schedule, and an index that is 1 in the calls that should use it and 0 in the others.
struct Version {
  Schedule schedule;
  Index chosen = 1;
  bool is_few = false;
  std::string condition;   // the same, in words
  ir::Substitution known;  // what is known of the sizes when it is chosen
};

std::vector<Version> make_versions(const Group& group, const Plans& plans, Crossover most_few);

}  // namespace tilewright::passes
