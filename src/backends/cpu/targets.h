// The instruction sets that we compile for, and which of them this processor can run.
#pragma once

#include <string>
#include <vector>

#include "ir/target.h"

namespace tilewright::cpu {

// All of them, each after those that it extends. Caches and cores are this machine's.
const std::vector<Target>& all_targets();

// The best that this processor can run, or the one that TILEWRIGHT_TARGET names at the time of the call. It
// has this machine's cores, unless TILEWRIGHT_CORES gives another number. Throws ValueError if it cannot run
// that.
Target host_target();

// The names of those that it can run, best first.
std::vector<std::string> usable_targets();

}  // namespace tilewright::cpu
