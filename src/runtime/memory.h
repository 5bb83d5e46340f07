// Memory for results, workspace and scratch. Safe from any thread, and across fork.
#pragma once

#include <array>
#include <cstddef>
#include <new>

namespace tilewright::runtime {

constexpr size_t kAlignment = 64;

class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(size_t bytes, const char* purpose);
  const char* what() const noexcept override { return message_.data(); }

 private:
  std::array<char, 128> message_;  // not a string, which would need memory
};

// The memory and swap of the machine or container.
size_t memory_limit();

// A block aligned to kAlignment, or null if it cannot be had. A request beyond the memory and swap of the
// machine or container fails here, rather than ending the process when it is filled.
void* try_allocate(size_t bytes) noexcept;

// The same for a result: throws OutOfMemory in place of null.
void* allocate(size_t bytes);

// `bytes` is what was asked for. Up to 256 MB of large blocks are kept for reuse, since fresh pages take
// several times as long to fill.
void release(void* block, size_t bytes) noexcept;

}  // namespace tilewright::runtime
