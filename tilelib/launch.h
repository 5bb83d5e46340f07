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

// Gathers launches and runs them, any number of times. It has room for this many launches, for their
// dependencies, and for the words of both.
template <index Launches, index Dependencies, index Words>
class Graph {
 public:
  template <bool Nests = false, class... Captures>
  void launch(index stage, index count, index scratch_bytes, index cycles, Task task, Captures... captures) {
    launches_[count_++] = {task,  close(captures...), count, scratch_bytes, static_cast<double>(cycles),
                           Nests, dependency_,        0,     stage};
  }

  // The last launch waits for all of an earlier one, or for the tasks that `tasks` names.
  template <class... Captures>
  void after(index launch, Tasks tasks = nullptr, Captures... captures) {
    if (launch < done_) return;
    *dependency_++ = {launch - done_, tasks, close(captures...)};
    ++launches_[count_ - 1].dependency_count;
  }

  bool run(Runtime* runtime) { return repeat_from(runtime, 0); }

  // Runs the launches so far. The next takes this position, and need not wait for those before it.
  bool repeat_from(Runtime* runtime, index position) {
    const index count = count_;
    done_ = position;
    count_ = 0;
    dependency_ = dependencies_;
    word_ = words_;
    return runtime->run(runtime, launches_, count);
  }

 private:
  template <class... Captures>
  TL_INLINE const index* close(Captures... captures) {
    const index* closure = word_;
    ((*word_++ = (index)captures), ...);
    return closure;
  }

  Launch launches_[Launches];
  Dependency dependencies_[Dependencies + 1];
  index words_[Words + 1];
  index done_ = 0;
  index count_ = 0;
  Dependency* dependency_ = dependencies_;
  index* word_ = words_;
};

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
