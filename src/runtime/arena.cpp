#include "runtime/arena.h"

#include <cstdint>
#include <new>
#include <utility>

#include "runtime/memory.h"

namespace tilewright::runtime {
namespace {

// Two huge pages. Scratch is sized to fill the second-level cache, which scattered small pages do unevenly.
constexpr size_t kStackBytes = size_t{4} << 20;

struct Stack {
  char* base = nullptr;
  size_t used = 0;

  ~Stack() { release(std::exchange(base, nullptr), kStackBytes); }
};

thread_local Stack thread_stack;

}  // namespace

// The head of a block from the shared pool.
struct alignas(kAlignment) Arena::Spill {
  Spill* next;
  size_t bytes;
};

char* Arena::take(size_t bytes) noexcept {
  if (bytes > SIZE_MAX / 2) return nullptr;
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;

  Stack& stack = thread_stack;
  if (!stack.base) stack.base = static_cast<char*>(try_allocate(kStackBytes));
  if (stack.base && bytes <= kStackBytes - stack.used) {
    stacked_bytes_ += bytes;
    return stack.base + std::exchange(stack.used, stack.used + bytes);
  }

  bytes += sizeof(Spill);
  auto* block = static_cast<char*>(try_allocate(bytes));
  if (!block) return nullptr;
  spills_ = new (block) Spill{.next = spills_, .bytes = bytes};
  return block + sizeof(Spill);
}

void Arena::give_back() noexcept {
  thread_stack.used -= stacked_bytes_;
  while (Spill* spill = spills_) {
    spills_ = spill->next;
    release(spill, spill->bytes);
  }
}

}  // namespace tilewright::runtime
