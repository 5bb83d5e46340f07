#include "runtime/worker.h"

#include <algorithm>
#include <span>

#include "runtime/team.h"

namespace tilewright::runtime {
namespace {

// About 5 µs: with less to do, a worker costs more to start and to wait for than it saves.
constexpr double kMinCyclesPerWorker = 16000;
// An iteration takes from a nanosecond to a millisecond or so, and a poll takes ten nanoseconds.
constexpr tl::index kIterationsPerPoll = 256;
// Tasks that are estimated to take less than this poll only now and then.
constexpr double kTinyTaskCycles = 4000;
constexpr tl::index kTinyTasksPerPoll = 16;

// How many of `threads` are worth waking for a graph; 1 means that the caller should run it alone.
int useful_workers(tl::index threads, std::span<const tl::Launch> launches) {
  double cycles = 0;
  double tasks = 0;
  bool nests = false;
  for (const tl::Launch& launch : launches) {
    if (launch.count <= 0) continue;
    nests |= launch.nests;
    // A single nesting task needs no extra workers: its own graphs will ask for them if they need any.
    if (launch.nests && launch.count == 1) continue;
    // The estimate for a loop's body tends to be low, so it is weighted more.
    cycles += launch.nests ? 4 * launch.cycles : launch.cycles;
    tasks += static_cast<double>(launch.count);
  }
  if (tasks < 2 || cycles < 2 * kMinCyclesPerWorker) return 1;
  // A team cannot grow, and the graphs inside may have work for everyone.
  if (nests) return static_cast<int>(threads);
  return static_cast<int>(std::min({static_cast<double>(threads), tasks, cycles / kMinCyclesPerWorker}));
}

bool run_launches(tl::Runtime* self, const tl::Launch* first, tl::index count) {
  auto& worker = static_cast<Worker&>(*self);
  const std::span launches(first, count);
  Trace* trace = worker.instruments.trace;
  return trace ? trace->run_graph(worker, launches) : worker.run_graph(launches);
}

bool poll_outcome(tl::Runtime* self) {
  self->iterations = kIterationsPerPoll;
  return static_cast<Worker*>(self)->goes_on();
}

char* allocate_workspace(tl::Runtime* self, tl::index bytes) {
  return static_cast<Worker*>(self)->take(bytes, "a kernel's workspace");
}

void release_workspace(tl::Runtime* self, char* block) { static_cast<Worker*>(self)->arena.give_back(block); }

void report_failure(tl::Runtime* self, tl::index failure, const tl::index* values, tl::index count) {
  static_cast<Worker*>(self)->outcome.fail(failure, std::span(values, count));
}

}  // namespace

Worker::Worker(Outcome& outcome, Instruments instruments, tl::index threads, Team* team, int number)
    : tl::Runtime{.workers = threads,
                  .allocate = allocate_workspace,
                  .release = release_workspace,
                  .run = run_launches,
                  .fail = report_failure,
                  .poll = poll_outcome,
                  .iterations = kIterationsPerPoll},
      outcome(outcome),
      instruments(instruments),
      team(team),
      number(number) {}

bool Worker::run_graph(std::span<const tl::Launch> launches) {
  if (const int useful = useful_workers(workers, launches); useful > 1)
    return Team::share(*this, launches, useful);
  for (const tl::Launch& launch : launches) {
    if (launch.count > 0 && !run_tasks(launch, {0, launch.count})) return false;
  }
  return !outcome.stopped();
}

bool Worker::run_tasks(const tl::Launch& launch, tl::Range tasks) {
  const Arena::Scope scope(arena);
  char* scratch = take(launch.scratch_bytes, "a kernel's scratch");
  if (!scratch) return false;
  const bool are_tiny = launch.cycles < kTinyTaskCycles * static_cast<double>(launch.count);
  for (tl::index task = tasks.first; task < tasks.last; ++task) {
    const bool polls = !are_tiny || (task - tasks.first) % kTinyTasksPerPoll == 0;
    if ((polls && !goes_on()) || !launch.task(launch.closure, this, task, scratch)) {
      outcome.stop();
      return false;
    }
  }
  return true;
}

}  // namespace tilewright::runtime
