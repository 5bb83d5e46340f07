// The targets that this processor can run.
#pragma once

#include <string>
#include <vector>

#include "ir/target.h"

namespace tilewright::jit {

// The best one, or the one that TILEWRIGHT_TARGET names at the time of the call. Throws ValueError if that is
// not among them.
Target host_target();

// Their names, best first.
std::vector<std::string> usable_targets();

}  // namespace tilewright::jit
