// Shares the tasks of one launch among workers.
#pragma once

#include <cstddef>

#include "tilelib/abi.h"

namespace tilewright::runtime {

struct Tasks {
  tl::Task task;
  const void* closure;
  tl::index count;
};

// How many of `threads` are worth waking for this much work; 1 means that the caller should do it itself.
int useful_workers(tl::index threads, tl::index count, double cycles);

// What `run_tasks` needs for the workers' scratch and its own books; SIZE_MAX if that overflows.
size_t launch_bytes(int workers, size_t scratch_bytes);

// Runs each task once. `memory` has `launch_bytes` and is aligned to 64.
void run_tasks(const Tasks& tasks, int workers, char* memory, size_t scratch_bytes);

}  // namespace tilewright::runtime
