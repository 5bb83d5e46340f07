// Memory that lives as long as a scope: a call's workspace, a launch's scratch.
#pragma once

#include <cstddef>

namespace tilewright::runtime {

// Takes from a stack that the calling thread keeps between calls, with no lock, and what does not fit there
// from the shared pool. So the arenas of a thread must nest, and only the innermost may take.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    if (stacked_bytes_ != 0 || spills_) give_back();
  }

  // Aligned to 64 bytes; null if it cannot be had.
  char* take(size_t bytes) noexcept;

 private:
  struct Spill;

  void give_back() noexcept;

  size_t stacked_bytes_ = 0;
  Spill* spills_ = nullptr;
};

}  // namespace tilewright::runtime
