// Memory that is allocated and freed in stack order: workspace, scratch and the scheduler's state.
#pragma once

#include <cstddef>
#include <utility>

#include "runtime/memory.h"

namespace tilewright::runtime {

// Allocates without a lock from one block that it keeps between calls, and from the shared pool when that is
// full. Only its own thread may allocate or free.
class Arena {
  struct Spill;

 public:
  // Its destructor frees all that was allocated during its life.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), used_(arena.used_), spills_(arena.spills_) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      while (arena_.spills_ != spills_) arena_.drop_spill();
      arena_.used_ = used_;
    }

   private:
    Arena& arena_;
    size_t used_;
    Spill* spills_;
  };

  static Arena& of_this_thread();

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Aligned to kAlignment; null if it cannot be had.
  char* take(size_t bytes) noexcept {
    if (bytes >= capacity_ - used_) return take_elsewhere(bytes);
    // Never empty, so that addresses tell which of two blocks came first.
    const size_t step = bytes == 0 ? kAlignment : (bytes + kAlignment - 1) / kAlignment * kAlignment;
    return base_ + std::exchange(used_, used_ + step);
  }

  // Gives back `block` and all that was taken after it.
  void give_back(char* block) noexcept;

 private:
  char* take_elsewhere(size_t bytes) noexcept;
  void drop_spill() noexcept;

  char* base_ = nullptr;
  size_t capacity_ = 0;
  size_t used_ = 0;
  Spill* spills_ = nullptr;  // newest first
};

}  // namespace tilewright::runtime
