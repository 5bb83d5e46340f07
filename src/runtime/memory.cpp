#include "runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "runtime/quota.h"

namespace tilewright::runtime {
namespace {

constexpr size_t kPooledBytes = size_t{128} << 10;  // from here on, malloc hands pages back to the system
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kMaxKeptBytes = size_t{256} << 20;

size_t padding(void* address, size_t alignment) {
  return alignment - reinterpret_cast<uintptr_t>(address) % alignment;
}

// aligned_alloc misses malloc's per-thread cache, so align by hand and note the padding just before the
// block.
void* allocate_on_heap(size_t bytes) {
  auto* base = static_cast<unsigned char*>(std::malloc(bytes + kAlignment));
  if (!base) return nullptr;
  const size_t skip = padding(base, kAlignment);
  base[skip - 1] = static_cast<unsigned char>(skip);
  return base + skip;
}

void release_to_heap(void* block) {
  auto* start = static_cast<unsigned char*>(block);
  std::free(start - start[-1]);
}

void* map_huge_pages(size_t bytes) {
  void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t skip = padding(mapped, kHugePage);
  char* start = static_cast<char*>(mapped) + skip;
  munmap(mapped, skip);
  if (skip < kHugePage) munmap(start + bytes, kHugePage - skip);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

// Eight sizes to each doubling, so that a result which grows a little with each call still reuses its block.
size_t size_class(size_t bytes) {
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

struct Block {
  void* start = nullptr;
  size_t bytes = 0;

  static Block create(size_t bytes) {
    return {bytes < kHugePage ? allocate_on_heap(bytes) : map_huge_pages(bytes), bytes};
  }

  void destroy() const {
    if (bytes < kHugePage) {
      release_to_heap(start);
    } else {
      munmap(start, bytes);
    }
  }
};

// Released blocks, oldest first. Nothing to destroy, so results may outlive the end of main.
class BlockPool {
 public:
  // The newest block of this size, which is the likeliest to be in the processor's cache.
  void* take(size_t bytes) {
    const std::lock_guard lock(mutex);
    for (size_t i = count_; i-- > 0;) {
      if (blocks_[i].bytes == bytes) return remove(i).start;
    }
    return nullptr;
  }

  void keep(Block block) {
    const size_t capacity = std::min(kMaxKeptBytes, memory_limit() / 8);
    if (block.bytes > capacity) return block.destroy();
    const std::lock_guard lock(mutex);
    while (count_ == blocks_.size() || bytes_ + block.bytes > capacity) remove(0).destroy();
    blocks_[count_++] = block;
    bytes_ += block.bytes;
  }

  void clear() {
    const std::lock_guard lock(mutex);
    while (count_ > 0) remove(count_ - 1).destroy();
  }

  std::mutex mutex;

 private:
  Block remove(size_t i) {
    const Block block = blocks_[i];
    std::shift_left(blocks_.begin() + i, blocks_.begin() + count_--, 1);
    bytes_ -= block.bytes;
    return block;
  }

  std::array<Block, 64> blocks_ = {};
  size_t count_ = 0;
  size_t bytes_ = 0;
};

constinit BlockPool pool;

[[gnu::constructor]] void hold_pool_across_fork() {
  pthread_atfork([] { pool.mutex.lock(); }, [] { pool.mutex.unlock(); }, [] { pool.mutex.unlock(); });
}

}  // namespace

OutOfMemory::OutOfMemory(size_t bytes, const char* purpose) {
  std::snprintf(message_.data(), message_.size(),
                "out of memory: cannot allocate %zu bytes (%.1f GiB) for %s", bytes,
                static_cast<double>(bytes) / (1 << 30), purpose);
}

size_t memory_limit() {
  static const size_t limit = usable_memory();
  return limit;
}

void* try_allocate(size_t bytes) noexcept {
  if (bytes < kPooledBytes) return allocate_on_heap(bytes);
  if (bytes > memory_limit()) return nullptr;
  bytes = size_class(bytes);
  if (void* kept = pool.take(bytes)) return kept;
  if (void* fresh = Block::create(bytes).start) return fresh;
  pool.clear();
  return Block::create(bytes).start;
}

void* allocate(size_t bytes) {
  if (void* block = try_allocate(bytes)) return block;
  throw OutOfMemory(bytes, "a result");
}

void release(void* block, size_t bytes) noexcept {
  if (!block) return;
  if (bytes < kPooledBytes) return release_to_heap(block);
  pool.keep({block, size_class(bytes)});
}

}  // namespace tilewright::runtime
