#include "runtime/arena.h"

#include <atomic>
#include <cstdint>
#include <new>

namespace tilewright::runtime {
namespace {

// Two huge pages. Scratch is sized to fill the second-level cache, which scattered small pages do unevenly.
constexpr size_t kKeptBytes = size_t{4} << 20;

// The total over all threads. Without it, blocks that each fit in memory could together end the process when
// filled.
std::atomic<size_t> spilled_bytes = 0;

}  // namespace

// The head of a block from the shared pool.
struct alignas(kAlignment) Arena::Spill {
  Spill* next;
  size_t bytes;
  size_t used;  // the arena's usage when this was allocated

  char* block() { return reinterpret_cast<char*>(this + 1); }
};

Arena& Arena::of_this_thread() {
  thread_local Arena arena;
  return arena;
}

Arena::~Arena() {
  // A static object's destructor may still run a kernel, after this one.
  capacity_ = 0;
  release(std::exchange(base_, nullptr), kKeptBytes);
}

char* Arena::take_elsewhere(size_t bytes) noexcept {
  if (bytes > memory_limit()) return nullptr;
  if (!base_) {
    base_ = static_cast<char*>(try_allocate(kKeptBytes));
    if (base_) {
      capacity_ = kKeptBytes;
      return take(bytes);
    }
  }
  bytes += sizeof(Spill);
  void* memory = (spilled_bytes += bytes) <= memory_limit() ? try_allocate(bytes) : nullptr;
  if (!memory) {
    spilled_bytes -= bytes;
    return nullptr;
  }
  spills_ = new (memory) Spill{.next = spills_, .bytes = bytes, .used = used_};
  return spills_->block();
}

void Arena::give_back(char* block) noexcept {
  const size_t offset = reinterpret_cast<uintptr_t>(block) - reinterpret_cast<uintptr_t>(base_);
  if (offset < capacity_) {
    while (spills_ && spills_->used > offset) drop_spill();
    used_ = offset;
  } else {
    while (spills_->block() != block) drop_spill();
    used_ = spills_->used;
    drop_spill();
  }
}

void Arena::drop_spill() noexcept {
  Spill* spill = std::exchange(spills_, spills_->next);
  spilled_bytes -= spill->bytes;
  release(spill, spill->bytes);
}

}  // namespace tilewright::runtime
