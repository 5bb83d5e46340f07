// Each worker owns a run of consecutive tasks, which suits the prefetchers and gives it the same data from
// one launch to the next. When its own run is finished it takes from the others', so that a slow or absent
// worker delays nobody.
#include "runtime/scheduler.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <new>

#include "runtime/launcher.h"
#include "runtime/memory.h"

namespace tilewright::runtime {
namespace {

// About 5 µs: with less to do, a worker costs more to start and to wait for than it saves.
constexpr double kMinCyclesPerWorker = 16000;
// Tasks are claimed in batches, so that tiny ones cost no atomic each and at most 1% of a run is left to one
// worker at the end.
constexpr tl::index kBatchesPerRun = 128;

// Lies just before its owner's scratch, in a cache line of its own.
struct alignas(kAlignment) Run {
  std::atomic<tl::index> next;
  tl::index end;
};

size_t bytes_per_worker(size_t scratch_bytes) {
  return sizeof(Run) + (scratch_bytes + kAlignment - 1) / kAlignment * kAlignment;
}

struct Launch {
  Tasks tasks;
  int workers;
  tl::index batch;
  char* memory;
  size_t stride;

  char* slot(int worker) const { return memory + worker * stride; }
};

void work(void* context, int worker) {
  const Launch launch = *static_cast<const Launch*>(context);
  char* scratch = launch.slot(worker) + sizeof(Run);
  for (int i = 0; i < launch.workers; ++i) {
    Run& run = *std::launder(reinterpret_cast<Run*>(launch.slot((worker + i) % launch.workers)));
    while (run.next.load(std::memory_order_relaxed) < run.end) {
      const tl::index first = run.next.fetch_add(launch.batch, std::memory_order_relaxed);
      const tl::index end = std::min(first + launch.batch, run.end);
      for (tl::index task = first; task < end; ++task) launch.tasks.task(launch.tasks.closure, task, scratch);
    }
  }
}

}  // namespace

int useful_workers(tl::index threads, tl::index count, double cycles) {
  const auto most = static_cast<double>(std::min(threads, count));
  return static_cast<int>(std::max(1.0, std::min(most, cycles / kMinCyclesPerWorker)));
}

size_t launch_bytes(int workers, size_t scratch_bytes) {
  return scratch_bytes > SIZE_MAX / 2 / workers ? SIZE_MAX : workers * bytes_per_worker(scratch_bytes);
}

void run_tasks(const Tasks& tasks, int workers, char* memory, size_t scratch_bytes) {
  const tl::index share = tasks.count / workers;
  const tl::index rest = tasks.count % workers;
  Launch launch{.tasks = tasks,
                .workers = workers,
                .batch = std::max<tl::index>(1, share / kBatchesPerRun),
                .memory = memory,
                .stride = bytes_per_worker(scratch_bytes)};
  auto start = [&](tl::index worker) { return worker * share + std::min(worker, rest); };
  for (int worker = 0; worker < workers; ++worker) {
    new (launch.slot(worker)) Run{.next = start(worker), .end = start(worker + 1)};
  }
  run({.work = work, .context = &launch, .workers = workers});
}

}  // namespace tilewright::runtime
