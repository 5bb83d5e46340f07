#pragma once

#include "ir/function.h"

namespace tilewright::jit {

// The key of a traced kernel in tuning records. Records outlast releases, so it must change only if the work
// to be tuned does.
std::string fingerprint(ir::Function function);

}  // namespace tilewright::jit
