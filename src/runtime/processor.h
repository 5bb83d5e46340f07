#pragma once

#include <string_view>

namespace tilewright::runtime {

// Whether this processor has every instruction of the target with this name.
bool can_run(std::string_view target);

}  // namespace tilewright::runtime
