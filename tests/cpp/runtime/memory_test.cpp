#include "runtime/memory.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

#include "process_support.h"

namespace tilewright::runtime {
namespace {

constexpr size_t kMegabyte = size_t{1} << 20;

TEST(Memory, BlocksOfEverySizeAreAlignedAndWritable) {
  for (size_t bytes : {0, 1, 63, 4096, (128 << 10) - 1, 128 << 10, (2 << 20) - 1, 2 << 20, (5 << 20) + 1}) {
    void* block = allocate(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0U) << bytes;
    std::memset(block, 1, bytes);
    release(block, bytes);
  }
}

TEST(Memory, ALargeBlockIsReusedForANearbySize) {
  auto* first = static_cast<char*>(allocate(64 * kMegabyte));
  first[12345] = 42;
  release(first, 64 * kMegabyte);
  auto* second = static_cast<char*>(allocate(63 * kMegabyte));
  EXPECT_EQ(second[12345], 42);  // fresh pages would be zero
  release(second, 63 * kMegabyte);
}

TEST(Memory, KeepsNoMoreThanItsBound) {
  std::vector<void*> blocks(12);
  for (void*& block : blocks) block = allocate(64 * kMegabyte);
  for (void* block : blocks) release(block, 64 * kMegabyte);
  auto still_mapped = [](void* block) { return msync(block, 1, MS_ASYNC) == 0; };
  EXPECT_LE(std::ranges::count_if(blocks, still_mapped), 4);
  EXPECT_TRUE(still_mapped(blocks.back()));
}

TEST(Memory, RefusesMoreThanTheMachineHas) {
  for (size_t bytes : {size_t{1} << 46, SIZE_MAX}) {
    EXPECT_THAT([&] { allocate(bytes); }, ::testing::ThrowsMessage<std::bad_alloc>(
                                              ::testing::HasSubstr(std::to_string(bytes) + " bytes")));
  }
}

TEST(Memory, IsSafeAcrossThreadsAndForks) {
  auto holds_its_mark = [](char mark) {
    auto* block = static_cast<volatile char*>(allocate(2 * kMegabyte));
    *block = mark;
    std::this_thread::yield();
    const bool held = *block == mark;
    release(const_cast<char*>(block), 2 * kMegabyte);
    return held;
  };
  std::atomic<bool> stop = false;
  std::atomic<int> started = 0;
  auto churn = [&](char mark) {
    EXPECT_TRUE(holds_its_mark(mark));
    ++started;
    while (!stop) EXPECT_TRUE(holds_its_mark(mark));
  };
  std::thread first(churn, 1);
  std::thread second(churn, 2);
  while (started < 2) std::this_thread::yield();
  for (int i = 0; i < 10; ++i) {
    EXPECT_TRUE(test::child_passed(test::start_child([&] { return holds_its_mark(3); })));
  }
  stop = true;
  first.join();
  second.join();
}

}  // namespace
}  // namespace tilewright::runtime
