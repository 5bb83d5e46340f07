// The accelerators that we write TileLang for.
#pragma once

#include <string_view>

#include "ir/target.h"

namespace tilewright::device {

// Throws ValueError for an unknown name.
const Target& find_target(std::string_view name);

}  // namespace tilewright::device
