// Which CPUs this process may run on.
#pragma once

#include <sched.h>

namespace tilewright::runtime {

// Those of the main thread and the calling one. When OpenMP binds its threads, it pins the main thread to the
// first of its places, and then these are the CPUs of all the places. Empty if Linux will not say.
cpu_set_t process_cpus();

// Lets this thread run on all of those until the end of the scope. Threads and processes that it starts
// meanwhile inherit that, and so do not crowd onto the one core that it may be pinned to.
class Unpinned {
 public:
  Unpinned();
  Unpinned(const Unpinned&) = delete;
  Unpinned& operator=(const Unpinned&) = delete;
  ~Unpinned();

 private:
  cpu_set_t before_;
  bool widened_ = false;
};

}  // namespace tilewright::runtime
