// The Runtime that a kernel and its tasks see: one for each thread that takes part in a call.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "runtime/arena.h"
#include "runtime/outcome.h"
#include "runtime/trace.h"
#include "tilelib/abi.h"

namespace tilewright::runtime {

class Team;

struct Worker : tl::Runtime {
  // For the calling thread, in a call that may use `threads`.
  Worker(Outcome& outcome, Instruments instruments, tl::index threads, Team* team = nullptr, int number = 0);

  // Null, with the call stopped, if the memory cannot be had.
  char* take(size_t bytes, const char* purpose) {
    char* block = arena.take(bytes);
    if (!block) outcome.refuse(bytes, purpose);
    if (block && instruments.poison) std::memset(block, 0xff, bytes);
    return block;
  }

  // False once the call has stopped.
  bool goes_on() {
    if (number == 0) outcome.stop_if_interrupted();
    return !outcome.stopped();
  }

  bool run_graph(std::span<const tl::Launch> launches);
  // Runs some tasks of a launch in order. False if the call stopped before they had all succeeded.
  bool run_tasks(const tl::Launch& launch, tl::Range tasks);

  Outcome& outcome;
  Instruments instruments;
  Arena& arena = Arena::of_this_thread();
  Team* team;                     // null while the call has not asked for other threads
  int number;                     // within the team
  std::optional<TaskId> running;  // kept only while there is a trace
};

}  // namespace tilewright::runtime
