// The boundary between a generated kernel and the runtime that calls it. Plain data and function pointers.
#pragma once

namespace tl {

using index = __INT64_TYPE__;

// One task of a launch. `scratch` belongs to the worker, is aligned to 64 bytes and holds anything.
using Task = void (*)(const void* closure, index task, char* scratch);

struct Runtime {
  // How many workers this call may use. Only results that are exact may depend on it.
  index workers;
  // Memory aligned to 64 bytes that lives until the call ends, or null if there is not enough.
  char* (*workspace)(Runtime* self, index bytes);
  // Runs tasks [0, count) and returns when all are done, or false at once if scratch cannot be had.
  // `cycles` estimates their total work, so that a small launch stays on the calling thread.
  bool (*launch)(Runtime* self, index count, index scratch_bytes, double cycles, Task task,
                 const void* closure);
};

// What a kernel exports as `tilewright_kernel`: the arguments' and then the results' addresses, and the
// values of its sizes, strides and integer arguments. False means that a request to the runtime failed.
using Entry = bool (*)(Runtime* runtime, void* const* data, const index* integers);

}  // namespace tl
