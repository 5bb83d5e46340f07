// The Runtime that a kernel and its tasks see: one for each thread that takes part in a call.
#pragma once

#include <cstddef>

#include "runtime/arena.h"
#include "runtime/outcome.h"
#include "tilelib/abi.h"

namespace tilewright::runtime {

class Team;

struct Worker : tl::Runtime {
  // For the calling thread, in a call that may use `threads`.
  Worker(Outcome& outcome, tl::index threads, Team* team = nullptr, int number = 0);

  // Null, with the call stopped, if the memory cannot be had.
  char* take(size_t bytes, const char* purpose) {
    char* block = arena.take(bytes);
    if (!block) outcome.refuse(bytes, purpose);
    return block;
  }

  // Runs some tasks of a launch in order. False if the call stopped before they had all succeeded.
  bool run_tasks(const tl::Launch& launch, tl::Range tasks);

  Outcome& outcome;
  Arena& arena = Arena::of_this_thread();
  Team* team;  // null while the call has not asked for other threads
  int number;  // within the team
};

}  // namespace tilewright::runtime
