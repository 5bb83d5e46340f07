#include "runtime/launcher.h"

#include <pthread.h>

#include <atomic>
#include <cfenv>

namespace tilewright::runtime {
namespace {

std::atomic<bool> busy = false;

// A forked child resets this, because the caller that held the threads does not exist there.
[[gnu::constructor]] void free_threads_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { busy = false; });
}

// Results have the same bits on any thread only if all round and flush as the caller does.
struct InCallersMode {
  const Job& job;
  std::fenv_t mode;

  static void work(void* context, int worker) {
    const auto& [job, mode] = *static_cast<const InCallersMode*>(context);
    if (worker == 0) return job.work(job.context, worker);
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&mode);
    job.work(job.context, worker);
    std::fesetenv(&own);
  }
};

}  // namespace

void run(const Job& job) {
  if (busy.exchange(true, std::memory_order_acquire)) return job.work(job.context, 0);
  InCallersMode context{.job = job};
  std::fegetenv(&context.mode);
  const Job shared{.work = InCallersMode::work, .context = &context, .workers = job.workers};
  if (!run_on_openmp(shared)) run_on_pool(shared);
  busy.store(false, std::memory_order_release);
}

}  // namespace tilewright::runtime
