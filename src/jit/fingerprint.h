#pragma once

#include "ir/function.h"

namespace tilewright::jit {

// The name of a traced kernel in tuning records. Those outlast releases, so it must not change unless what
// there is to tune does.
std::string fingerprint(ir::Function function);

}  // namespace tilewright::jit
