#pragma once

#include "passes/backend.h"

namespace tilewright::cpu {

// C++ over tilelib, for any processor.
const passes::Backend& backend();

}  // namespace tilewright::cpu
