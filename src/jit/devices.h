// The accelerators that we write TileLang for.
#pragma once

#include <string_view>

#include "ir/target.h"

namespace tilewright::jit {

// Throws ValueError for an unknown name.
const Target& device_target(std::string_view name);

}  // namespace tilewright::jit
