#pragma once

#include "backends/device/own_rows.h"

namespace tilewright::device {

// A Launch that nests, as launches that do not: one for each within it, over the axes of both, which repeats
// the scalar code that leads up to it. Each task of the outer one gets its own part of any workspace. Nothing
// if that would change the meaning, or if a size that depends on data has no modest bound. Reductions stay
// split only as far as the device's `cores` would be idle.
std::optional<std::vector<ir::Op>> distribute(ir::Function& function, ir::Op launch,
                                              const std::optional<OwnRows>& rows, int cores);

}  // namespace tilewright::device
