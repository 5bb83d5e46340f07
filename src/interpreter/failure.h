// How a call ends in error, whether it is interpreted or compiled.
#pragma once

#include "ir/function.h"

namespace tilewright {

// How a message ends: " (model.py:12)", or nothing if the location is unknown.
std::string suffix(const ir::Location& location);

// Throws its IndexError or ValueError, with the values filled in.
[[noreturn]] void throw_failure(const ir::Failure& failure, std::span<const int64_t> values);

}  // namespace tilewright
