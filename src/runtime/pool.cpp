// Our own launcher: threads that spin briefly after a job, in case another follows, and then sleep.
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <new>
#include <thread>

#include "runtime/affinity.h"
#include "runtime/launcher.h"
#include "runtime/threads.h"
#include "runtime/waiter.h"

namespace tilewright::runtime {
namespace {

// One word, so that a thread can check that a job is open and enter it in a single step.
struct alignas(8) State {
  uint32_t job;      // counts jobs, so that no thread enters one twice
  uint16_t invited;  // workers below this may enter; 0 once the job is closed
  uint16_t inside;
};

class Pool {
 public:
  void run(const Job& job) {
    grow(job.workers);
    job_ = job;
    state_ = State{.job = state_.load().job + 1, .invited = static_cast<uint16_t>(job.workers), .inside = 0};
    work(0);
    // Closing the job means that we never wait for a thread that has not started on it.
    update([](State& state) { state.invited = 0; });
    waiters_[0].wait_until([&] { return state_.load().inside == 0; });
  }

 private:
  void grow(int workers) {
    if (size_ >= workers) return;
    try {
      const Unpinned unpinned;
      for (; size_ < workers; ++size_) std::thread([this, worker = size_] { serve(worker); }).detach();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that we have will do
    }
  }

  [[noreturn]] void serve(int worker) {
    pthread_setname_np(pthread_self(), "tilewright");
    for (uint32_t last_job = 0;;) {
      State seen = {};
      waiters_[worker].wait_until([&] {
        seen = state_;
        return seen.job != last_job && worker < seen.invited;
      });
      State entered = seen;
      ++entered.inside;
      if (!state_.compare_exchange_strong(seen, entered)) continue;
      last_job = entered.job;
      work(worker);
      if (update([](State& state) { --state.inside; }).inside == 0) waiters_[0].wake();
    }
  }

  // Each worker wakes two more, so that the caller does not make a system call for every one.
  void work(int worker) {
    for (int next : {2 * worker + 1, 2 * worker + 2}) {
      if (next < job_.workers) waiters_[next].wake();
    }
    job_.work(job_.context, worker);
  }

  template <class Change>
  State update(Change change) {
    for (State before = state_;;) {
      State after = before;
      change(after);
      if (state_.compare_exchange_weak(before, after)) return after;
    }
  }

  std::atomic<State> state_ = State{};
  Job job_ = {};
  int size_ = 1;  // the caller is worker 0
  std::array<Waiter, kMaxThreads> waiters_;
};

// Never destroyed: the threads sleep in it until the process ends, and exit has nothing to wait for.
alignas(Pool) std::array<std::byte, sizeof(Pool)> storage;
Pool* thread_pool = nullptr;

// A forked child has none of the threads, and their locks may be held: it starts afresh.
[[gnu::constructor]] void forget_pool_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { thread_pool = nullptr; });
}

}  // namespace

void run_on_pool(const Job& job) {
  if (!thread_pool) thread_pool = new (storage.data()) Pool;
  thread_pool->run(job);
}

}  // namespace tilewright::runtime
