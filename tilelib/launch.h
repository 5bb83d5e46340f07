// Tasks: how a kernel hands its loops to the runtime.
#pragma once

#include "scalar.h"

namespace tl {

// Runs body(task, scratch) for each task below `count`. False if the scratch cannot be had.
template <class Body>
TL_INLINE bool launch(Runtime* runtime, index count, index scratch_bytes, index cycles, const Body& body) {
  const Task run = [](const void* closure, index task, char* scratch) {
    // A copy of its own, so that the compiler need not reload the captures after every store.
    const Body local = *static_cast<const Body*>(closure);
    local(task, scratch);
  };
  return runtime->launch(runtime, count, scratch_bytes, static_cast<double>(cycles), run, &body);
}

// True for the last of `count` tasks to arrive, which then sees what the others have stored.
TL_INLINE bool join(i32* arrivals, index count) {
  return __atomic_add_fetch(arrivals, 1, __ATOMIC_ACQ_REL) == count;
}

// Where the next slot of workspace can start.
TL_INLINE index slot_end(index start, index bytes) { return size_add(start, size_add(bytes, 63)) / 64 * 64; }

template <class T>
TL_INLINE T* place(char* memory, index offset) {
  return reinterpret_cast<T*>(memory + offset);
}

}  // namespace tl
