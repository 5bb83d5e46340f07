#pragma once

#include <string_view>

#include "ir/target.h"

namespace tilewright::cpu {

// The address of a function of tilelib that was built with the package, or null. This processor must be able
// to run the target.
void* prebuilt_routine(std::string_view instance, const Target& target);

}  // namespace tilewright::cpu
