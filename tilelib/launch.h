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
  ~Frame() { release(); }

  // With all that has been allocated since.
  void release() {
    if (first_ != nullptr) runtime_->release(runtime_, first_);
    first_ = nullptr;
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

// A closure is an array of words: the pointers and integers that a piece of code takes from its caller.
template <class T>
TL_INLINE T take(const void* closure, index position) {
  return (T) static_cast<const index*>(closure)[position];
}

// Runs a piece of code here and now.
template <class... Captures>
bool call(Runtime* runtime, Task piece, Captures... captures) {
  const index closure[] = {(index)captures..., 0};
  return piece(closure, runtime, 0, nullptr);
}

// Gathers launches and runs them, any number of times.
class Graph {
 public:
  Graph(Launch* launches, Dependency* dependencies, index* words)
      : start_{launches, dependencies, words}, next_(start_) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  template <bool Nests = false, class... Captures>
  void launch(index stage, index count, index scratch_bytes, index cycles, Task task, Captures... captures) {
    *next_.launch++ = {task,  close(captures...), count, scratch_bytes, static_cast<double>(cycles),
                       Nests, next_.dependency,   0,     stage};
  }

  // The last launch waits for the one that came `distance` before it: for all of that, or for the tasks that
  // `tasks` names.
  TL_OPTIMISED void after(index distance, Tasks tasks = nullptr, const index* closure = nullptr) {
    const index position = next_.launch - start_.launch - 1 - distance;
    if (position < 0) return;  // it has run already
    *next_.dependency++ = {position, tasks, closure};
    ++next_.launch[-1].dependency_count;
  }
  template <class... Captures>
  TL_INLINE void after(index distance, Tasks tasks, index first, Captures... others) {
    after(distance, tasks, close(first, others...));
  }

  bool run(Runtime* runtime) {
    const index count = next_.launch - start_.launch;
    next_ = start_;
    return runtime->run(runtime, start_.launch, count);
  }

 private:
  struct Place {
    Launch* launch;
    Dependency* dependency;
    index* word;
  };

  template <class... Captures>
  TL_INLINE const index* close(Captures... captures) {
    index* word = next_.word;
    ((*word++ = (index)captures), ...);
    next_.word = word;
    return word - sizeof...(captures);
  }

  Place start_;
  Place next_;
};

// With room for this many launches, for their dependencies, and for the words of both.
template <index Launches, index Dependencies, index Words>
class GraphOf : public Graph {
 public:
  GraphOf() : Graph(launches_, dependencies_, words_) {}

 private:
  Launch launches_[Launches];
  Dependency dependencies_[Dependencies + 1];
  index words_[Words + 1];
};

// A piece that adds the launches of one layer to a graph. Those that run in bands allocate from the frame.
using Layer = bool (*)(const void* closure, Runtime* runtime, Graph& graph, Frame* frame);

template <class... Captures>
bool add_layer(Runtime* runtime, Graph& graph, Frame* frame, Layer piece, Captures... captures) {
  const index closure[] = {(index)captures..., 0};
  return piece(closure, runtime, graph, frame);
}

// For each iteration of a loop that may be long.
TL_INLINE bool stopped(Runtime* runtime) {
  return __builtin_expect(--runtime->iterations < 0, false) && !runtime->poll(runtime);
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
