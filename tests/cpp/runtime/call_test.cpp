#include "runtime/call.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

#include "process_support.h"
#include "runtime/openmp.h"
#include "runtime/support.h"
#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright::runtime {
namespace {

using test::child_passed;
using test::start_child;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Runs a kernel that is one launch of `body(task, scratch)`.
template <class Body>
void launch(tl::index count, tl::index scratch_bytes, double cycles, const Body& body) {
  auto task = [&](tl::Runtime&, tl::index i, char* scratch) { body(i, scratch); };
  call_graph({launch_of({.count = count, .scratch_bytes = scratch_bytes, .cycles = cycles}, task)});
}

bool runs_each_task_once(tl::index count) {
  std::vector<int> runs(count);
  launch(count, 0, kHeavy, [&](tl::index i, char*) { ++runs[i]; });
  return std::ranges::count(runs, 1) == count;
}

// True only if `count` tasks are in progress at the same moment.
bool tasks_meet(int count) {
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  launch(count, 0, kHeavy, [&](tl::index, char*) {
    ++arrived;
    met += eventually([&] { return arrived == count; });
  });
  return met == count;
}

using Call = OnFourThreads;

TEST_F(Call, RunsEachTaskOnceAtAnyThreadCount) {
  for (int threads : {1, 2, 3, 7, 64}) {
    set_num_threads(threads);
    for (int count : {0, 1, 2, 5, 33, 1000, 100003}) {
      EXPECT_TRUE(runs_each_task_once(count)) << count << " tasks on " << threads << " threads";
    }
  }
}

TEST_F(Call, KeepsALightLaunchOnTheCallingThread) {
  std::vector<std::thread::id> threads(1000);
  launch(1000, 0, 5000, [&](tl::index i, char*) { threads[i] = std::this_thread::get_id(); });
  EXPECT_THAT(threads, ::testing::Each(std::this_thread::get_id()));
}

TEST_F(Call, WakesEveryWorkerAfterTheyHaveSlept) {
  set_num_threads(9);
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(tasks_meet(9));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST_F(Call, OthersTakeOverTheTasksOfAStalledWorker) {
  std::atomic<int> done = 0;
  bool rest_finished = false;
  launch(100, 0, kHeavy, [&](tl::index i, char*) {
    if (i == 0) rest_finished = eventually([&] { return done == 99; });
    ++done;
  });
  EXPECT_TRUE(rest_finished);
}

TEST_F(Call, GivesEachWorkerItsOwnAlignedScratch) {
  for (size_t bytes : {1, 1000, 3 << 20}) {
    std::atomic<int> filled = 0;
    std::atomic<int> sound = 0;
    launch(4, static_cast<tl::index>(bytes), kHeavy, [&](tl::index i, char* scratch) {
      std::memset(scratch, static_cast<int>(i), bytes);
      ++filled;
      sound += eventually([&] { return filled == 4; }) && reinterpret_cast<uintptr_t>(scratch) % 64 == 0 &&
               scratch[0] == i && scratch[bytes - 1] == i;
    });
    EXPECT_EQ(sound, 4) << bytes;
  }
}

TEST_F(Call, WorkspacesAreDisjointAndReusedByTheNextCall) {
  const std::vector<tl::index> sizes = {1, 100, 3 << 20, 20 << 20, 65};
  auto addresses = [&] {
    std::vector<void*> blocks;
    call_with([&](tl::Runtime& runtime) {
      for (tl::index size : sizes) {
        blocks.push_back(
            std::memset(runtime.allocate(&runtime, size), static_cast<int>(blocks.size()), size));
      }
      for (size_t i = 0; i < sizes.size(); ++i) {
        EXPECT_EQ(reinterpret_cast<uintptr_t>(blocks[i]) % 64, 0U);
        EXPECT_EQ(static_cast<char*>(blocks[i])[0], static_cast<char>(i));
        EXPECT_EQ(static_cast<char*>(blocks[i])[sizes[i] - 1], static_cast<char>(i));
      }
      return true;
    });
    return blocks;
  };
  const std::vector<void*> first = addresses();
  EXPECT_EQ(addresses(), first);
}

TEST_F(Call, ReleasingABlockFreesItAndThoseAfterItButNoOthers) {
  const std::vector<tl::index> sizes = {0, 20 << 20, 100, 0, 5 << 20, 6 << 20, 3 << 20, 2 << 20, 1};
  call_with([&](tl::Runtime& runtime) {
    std::vector<char*> blocks;
    auto allocate_from = [&](size_t first) {
      blocks.resize(first);
      for (size_t i = first; i < sizes.size(); ++i) {
        blocks.push_back(runtime.allocate(&runtime, sizes[i]));
        if (sizes[i] > 0) blocks[i][0] = blocks[i][sizes[i] - 1] = static_cast<char>(i);
      }
    };
    allocate_from(0);
    EXPECT_THAT(blocks, ::testing::Each(::testing::NotNull()));
    const std::vector<char*> first = blocks;
    for (size_t released = 0; released < sizes.size(); ++released) {
      runtime.release(&runtime, blocks[released]);
      allocate_from(released);
      EXPECT_TRUE(blocks == first) << released;
      for (size_t i = 0; i < sizes.size(); ++i) {
        EXPECT_TRUE(sizes[i] == 0 || blocks[i][sizes[i] - 1] == static_cast<char>(i));
      }
    }
    return true;
  });
}

TEST_F(Call, NamesTheMemoryThatCannotBeHad) {
  auto huge_workspace = [] {
    call_with([](tl::Runtime& runtime) { return runtime.allocate(&runtime, tl::index{1} << 50) != nullptr; });
  };
  EXPECT_THAT(huge_workspace, ThrowsMessage<std::bad_alloc>(
                                  AllOf(HasSubstr("1125899906842624 bytes"), HasSubstr("workspace"))));
  for (tl::index bytes : {tl::index{1} << 50, tl::index{1} << 62, tl::index{-1}}) {
    for (tl::index count : {1, 8}) {
      EXPECT_THAT([&] { launch(count, bytes, kHeavy, [](tl::index, char*) { FAIL(); }); },
                  ThrowsMessage<std::bad_alloc>(HasSubstr("scratch")));
    }
  }
  EXPECT_TRUE(runs_each_task_once(100));
}

TEST_F(Call, ServesManyCallersAtOnce) {
  std::atomic<int> right = 0;
  std::vector<std::thread> callers(6);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int i = 0; i < 200; ++i) right += runs_each_task_once(257);
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(right, 6 * 200);
}

TEST_F(Call, RejectsAnImpossibleThreadCount) {
  for (int count : {0, -1, 1025}) {
    EXPECT_THAT([&] { set_num_threads(count); },
                ThrowsMessage<ValueError>(HasSubstr("from 1 to 1024, not " + std::to_string(count))));
  }
  EXPECT_EQ(get_num_threads(), 4);
}

TEST_F(Call, EveryWorkerRoundsAsTheCallerDoes) {
  ASSERT_TRUE(tasks_meet(4));  // so the threads are older than the mode
  for (int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::atomic<int> arrived = 0;
    std::atomic<int> alike = 0;
    std::fesetround(mode);
    launch(4, 0, kHeavy, [&](tl::index, char*) {
      ++arrived;
      alike += eventually([&] { return arrived == 4; }) && std::fegetround() == mode;
    });
    EXPECT_EQ(alike, 4);
  }
}

// ThreadSanitizer allows no new threads after a fork, and cannot see how libgomp synchronises.
#ifndef __SANITIZE_THREAD__

TEST_F(Call, AForkedChildGetsThreadsOfItsOwnEvenIfOursWereBusy) {
  std::atomic<bool> started = false;
  std::atomic<bool> forked = false;
  ASSERT_TRUE(tasks_meet(4));
  std::thread caller([&] {
    launch(2, 0, kHeavy, [&](tl::index, char*) {
      started = true;
      eventually([&] { return forked.load(); });
    });
  });
  EXPECT_TRUE(eventually([&] { return started.load(); }));
  const pid_t child = start_child([] { return tasks_meet(4) && runs_each_task_once(1000); });
  forked = true;
  caller.join();
  EXPECT_TRUE(child_passed(child));
}

TEST_F(Call, BorrowsOnlyFromALoadedLibraryWithOpenMP) {
  EXPECT_FALSE(borrow_openmp("libnot-loaded.so"));
  EXPECT_FALSE(borrow_openmp("libc.so.6"));
}

bool borrows_openmp_where_it_is_safe() {
  void* gomp = dlopen("libgomp.so.1", RTLD_NOW);
  auto* in_parallel = reinterpret_cast<int (*)()>(dlsym(gomp, "omp_in_parallel"));
  auto* set_threads = reinterpret_cast<void (*)(int)>(dlsym(gomp, "omp_set_num_threads"));
  auto borrowed = [&] {
    std::atomic<int> inside = 0;
    launch(8, 0, kHeavy, [&](tl::index, char*) { inside += in_parallel(); });
    return inside == 8;
  };
  set_threads(2);
  if (borrowed() || !borrow_openmp("libgomp.so.1")) return false;
  if (!borrowed() || !tasks_meet(4) || !runs_each_task_once(1001)) return false;
  if (!child_passed(
          start_child([&] { return !borrow_openmp("libgomp.so.1") && !borrowed() && tasks_meet(4); }))) {
    return false;
  }
  set_threads(1);
  if (borrowed() || !tasks_meet(4)) return false;
  reset_num_threads();
  return get_num_threads() == 1;
}

TEST_F(Call, BorrowsOpenMPExceptAfterAForkOrWhenItHasOneThread) {
  if (!dlopen("libgomp.so.1", RTLD_NOW)) GTEST_SKIP() << "libgomp is not installed";
  // Borrowing lasts as long as the process, so this runs in a new one.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(_exit(borrows_openmp_where_it_is_safe() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

#endif

}  // namespace
}  // namespace tilewright::runtime
