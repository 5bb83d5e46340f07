// A schedule in words.
#pragma once

#include "passes/options.h"
#include "passes/tiling/space.h"

namespace tilewright::passes {

std::vector<TileNote> describe_tiles(const ScheduleSpace& space, const Schedule& schedule);
std::vector<std::string> describe_masks(const ScheduleSpace& space, const Schedule& schedule);
std::vector<std::string> describe_products(const ScheduleSpace& space, const Schedule& schedule);

}  // namespace tilewright::passes
