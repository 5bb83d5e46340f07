#pragma once

#include <optional>

#include "tilewright/threads.h"

namespace tilewright::runtime {

constexpr int kMaxThreads = 1024;

// What set_num_threads was given, unless the default is in force.
std::optional<int> chosen_thread_count();

// From now on the default is what `count` gives on the calling thread: another library's own setting.
void follow_thread_count(int (*count)());

}  // namespace tilewright::runtime
