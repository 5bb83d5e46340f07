// The cores, caches and memory of this machine, as far as its container has them.
#pragma once

#include <filesystem>

#include "ir/target.h"

namespace tilewright::cpu {

// Sets the target's caches, cores and memory nodes from sys/ and proc/ under `root`. What those do not say
// keeps its default. The process's affinity plays no part, since results must not depend on the thread count.
void read_topology(Target& target, const std::filesystem::path& root = "/");

// How many cores to plan for on a machine with this many. Few values occur, so machines share their plans.
int planned_cores(int cores);

}  // namespace tilewright::cpu
