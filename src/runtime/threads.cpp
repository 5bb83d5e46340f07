#include "runtime/threads.h"

#include <algorithm>
#include <atomic>
#include <string>

#include "runtime/quota.h"
#include "tilewright/error.h"

namespace tilewright {
namespace {

std::atomic<int> chosen_count = 0;

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > runtime::kMaxThreads) {
    throw ValueError("set_num_threads: the count must be from 1 to " + std::to_string(runtime::kMaxThreads) +
                     ", not " + std::to_string(count));
  }
  chosen_count.store(count, std::memory_order_relaxed);
}

int get_num_threads() {
  if (int count = chosen_count.load(std::memory_order_relaxed)) return count;
  static const int default_count = std::min(runtime::usable_cpus(), runtime::kMaxThreads);
  return default_count;
}

bool runtime::thread_count_was_set() { return chosen_count.load(std::memory_order_relaxed) != 0; }

}  // namespace tilewright
