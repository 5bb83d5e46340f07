#include "runtime/threads.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>

#include "runtime/quota.h"
#include "tilewright/error.h"

namespace tilewright {
namespace {

// The limits that the environment sets. All zero until they have been read.
struct alignas(8) Surroundings {
  int own_count;
  int most_followed;
};

std::atomic<int> chosen_count = 0;
std::atomic<int (*)()> followed_count = nullptr;
std::atomic<Surroundings> surroundings = Surroundings{};

// A forked worker often narrows its affinity before its first call.
[[gnu::constructor]] void read_surroundings_again_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { surroundings = Surroundings{}; });
}

// The variable lists a count for each level of nesting. As in OpenMP, a value that makes no sense is ignored.
std::optional<int> count_in_environment() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  if (!setting) return std::nullopt;
  char* rest = nullptr;
  const long count = std::strtol(setting, &rest, 10);
  rest += std::strspn(rest, " \t");
  if (count < 1 || (*rest != '\0' && *rest != ',')) return std::nullopt;
  return static_cast<int>(std::min<long>(count, runtime::kMaxThreads));
}

Surroundings read_surroundings() {
  if (const auto count = count_in_environment()) return {*count, runtime::kMaxThreads};
  const int usable = std::min(runtime::usable_cpus(), runtime::kMaxThreads);
  // PyTorch's default can be all the cores of a machine of which this process has only a share.
  return {usable, usable < sysconf(_SC_NPROCESSORS_ONLN) ? usable : runtime::kMaxThreads};
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > runtime::kMaxThreads) {
    throw ValueError("set_num_threads: the count must be from 1 to " + std::to_string(runtime::kMaxThreads) +
                     ", not " + std::to_string(count));
  }
  chosen_count = count;
}

void reset_num_threads() {
  surroundings = Surroundings{};
  chosen_count = 0;
}

int get_num_threads() {
  if (const int count = chosen_count) return count;
  Surroundings known = surroundings;
  if (known.own_count == 0) surroundings = known = read_surroundings();
  const auto followed = followed_count.load();
  return followed ? std::clamp(followed(), 1, known.most_followed) : known.own_count;
}

std::optional<int> runtime::chosen_thread_count() {
  const int count = chosen_count;
  return count == 0 ? std::nullopt : std::optional(count);
}

void runtime::follow_thread_count(int (*count)()) { followed_count = count; }

}  // namespace tilewright
