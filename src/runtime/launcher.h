// Where a graph gets its threads.
#pragma once

namespace tilewright::runtime {

// Any one worker must be able to finish the job alone: the others may come late or never.
struct Job {
  void (*work)(void* context, int worker);
  void* context;
  int workers;
};

// A launcher runs worker 0 on the calling thread and offers the rest, each at most once, to other threads.
// It returns when all that started have finished.

// Picks a launcher, and lends the workers this thread's floating-point mode. While another caller has the
// threads, this one works alone.
void run(const Job& job);

// Our own threads, for one caller at a time.
void run_on_pool(const Job& job);

// The borrowed OpenMP runtime's threads. False, with nothing run, if there are none to borrow.
bool run_on_openmp(const Job& job);

}  // namespace tilewright::runtime
