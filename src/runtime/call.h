#pragma once

#include <cstdint>

#include "tilelib/abi.h"

namespace tilewright::runtime {

// Runs a kernel to its end. Throws OutOfMemory if its workspace or scratch cannot be had. Any number of
// threads may call at once. The kernel makes its requests from the calling thread, never from a task.
void call(tl::Entry entry, void* const* data, const int64_t* integers);

}  // namespace tilewright::runtime
