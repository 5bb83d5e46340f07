#pragma once

#include "tilewright/threads.h"

namespace tilewright::runtime {

constexpr int kMaxThreads = 1024;

// Whether get_num_threads() is the user's choice rather than our default.
bool thread_count_was_set();

}  // namespace tilewright::runtime
