// Tasks and workspace: how a kernel hands its work to the runtime.
#pragma once

#include "scalar.h"

namespace tl {

// The workspace of one scope.
class Frame {
 public:
  explicit Frame(Runtime* runtime) : runtime_(runtime) {}
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() {
    if (first_ != nullptr) runtime_->release(runtime_, first_);
  }

  // Null if there is not enough.
  template <class T>
  T* allocate(index bytes) {
    char* block = runtime_->allocate(runtime_, bytes);
    if (first_ == nullptr) first_ = block;
    return reinterpret_cast<T*>(block);
  }

 private:
  Runtime* runtime_;
  char* first_ = nullptr;
};

template <class T>
TL_INLINE T* place(char* scratch, index offset) {
  return reinterpret_cast<T*>(scratch + offset);
}

// Waits for all of an earlier launch, or for the tasks that `tasks(task)` names.
TL_INLINE Dependency after(index launch) { return {launch, nullptr, nullptr}; }
template <class Tasks>
TL_INLINE Dependency after(index launch, const Tasks& tasks) {
  return {launch, [](const void* closure, index task) { return (*static_cast<const Tasks*>(closure))(task); },
          &tasks};
}

// body(runtime, task, scratch) for each task below `count`. It refers to `body` and `dependencies`.
template <bool Nests = false, class Body>
TL_INLINE Launch launch(index stage, const Body& body, index count, index scratch_bytes, index cycles,
                        const Dependency* dependencies = nullptr, index dependency_count = 0) {
  const Task run = [](const void* closure, Runtime* runtime, index task, char* scratch) {
    // A copy of its own, so that the compiler need not reload the captures after every store.
    const Body local = *static_cast<const Body*>(closure);
    return local(runtime, task, scratch);
  };
  return {
      run,  &body, count, scratch_bytes, static_cast<double>(cycles), Nests, dependencies, dependency_count,
      stage};
}

template <class... Launches>
TL_INLINE bool run(Runtime* runtime, const Launches&... launches) {
  const Launch graph[] = {launches...};
  return runtime->run(runtime, graph, sizeof...(launches));
}

// For each turn of a loop that may be long.
TL_INLINE bool stopped(Runtime* runtime) {
  return __builtin_expect(--runtime->turns < 0, false) && !runtime->poll(runtime);
}

// True for the last of `count` tasks to arrive, which then sees what the others have stored.
TL_INLINE bool join(i32* arrivals, index count) {
  return __atomic_add_fetch(arrivals, 1, __ATOMIC_ACQ_REL) == count;
}

// Always false, for the caller to return.
template <class... Values>
TL_INLINE bool fail(Runtime* runtime, index failure, Values... values) {
  const index all[] = {values..., 0};
  runtime->fail(runtime, failure, all, sizeof...(values));
  return false;
}

}  // namespace tl
