// A group's side of tuning: its key, the schedule that a setting stands for, and what else is worth timing.
#pragma once

#include "passes/tiling/cost.h"
#include "passes/tiling/space.h"

namespace tilewright::passes {

// Its operations and their extents, which is what decides whether a setting fits it.
std::string signature(const Group& group);

// Nothing if the setting does not fit, or cannot be built.
std::optional<Schedule> tuned_schedule(const ScheduleSpace& space, const Setting& setting);

// The best of each form that `model` can find, and the steps from `present` that it does not rule out. They
// lack keys.
std::vector<Proposal> propose(const ScheduleSpace& space, const CostModel& model, const Schedule& present);

}  // namespace tilewright::passes
