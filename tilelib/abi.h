// The boundary between a generated kernel and the runtime that calls it. Plain data and function pointers.
#pragma once

namespace tl {

using index = __INT64_TYPE__;

struct Runtime;

// One task of a launch. `runtime` is the worker's own, and so is `scratch`, which is aligned to 64 bytes and
// holds anything. False ends the call: either `fail` was called or a request to the runtime failed.
using Task = bool (*)(const void* closure, Runtime* runtime, index task, char* scratch);

// The tasks [first, last). What lies outside a launch's own is ignored.
struct Range {
  index first;
  index last;
};

// Which tasks of an earlier launch a task waits for.
using Tasks = Range (*)(const void* closure, index task);

// Each task of a launch waits for some tasks of an earlier one.
struct Dependency {
  index launch;  // its position in the graph
  Tasks tasks;   // null for all
  const void* closure;
};

// A family of tasks, numbered [0, count).
struct Launch {
  Task task;
  const void* closure;
  index count;
  index scratch_bytes;
  double cycles;  // an estimate for all of them, so that a small graph stays on the calling thread
  bool nests;     // its tasks may allocate, and run graphs of their own
  const Dependency* dependencies;
  index dependency_count;
  index stage;  // its number in the kernel's plan, for profiles
};

struct Runtime {
  // How many workers this call may use. Only results that are exact may depend on it.
  index workers;
  // Workspace aligned to 64 bytes, or null if there is not enough. Any worker may use it until it is
  // released.
  char* (*allocate)(Runtime* self, index bytes);
  // Gives back `block` and all that was allocated from this Runtime after it.
  void (*release)(Runtime* self, char* block);
  // Runs a graph of launches and returns when no task is running: true if all have succeeded. After a
  // failure no task starts that depends on the failed one. A dependency on all of a launch includes that
  // launch's own dependencies, even if it has no tasks.
  bool (*run)(Runtime* self, const Launch* launches, index count);
  // Reports a failure of the kernel's, by its number, with the values for its message. The first one counts.
  void (*fail)(Runtime* self, index failure, const index* values, index count);
  // False if the call should end, because it has failed elsewhere or was interrupted. It is due when a loop
  // has used up `iterations`, which it renews.
  bool (*poll)(Runtime* self);
  index iterations;

  // For the entry point alone: the addresses of its pieces, as a closure, if they were compiled apart.
  const void* pieces;
};

// What a kernel exports as `tilewright_kernel`: the arguments' and then the results' addresses, and the
// values of its sizes, strides and integer arguments. False as for a Task.
using Entry = bool (*)(Runtime* runtime, void* const* data, const index* integers);

}  // namespace tl
