#include "runtime/launcher.h"

#include <pthread.h>

#include <atomic>

namespace tilewright::runtime {
namespace {

std::atomic<bool> busy = false;

// The caller that held the threads does not exist in a forked child.
[[gnu::constructor]] void free_threads_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { busy = false; });
}

}  // namespace

void run(const Job& job) {
  if (busy.exchange(true, std::memory_order_acquire)) return job.work(job.context, 0);
  if (!run_on_openmp(job)) run_on_pool(job);
  busy.store(false, std::memory_order_release);
}

}  // namespace tilewright::runtime
