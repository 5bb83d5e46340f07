#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <vector>

#include "runtime/support.h"
#include "tilewright/error.h"

namespace tilewright::runtime {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using Failures = OnFourThreads;

bool fail(tl::Runtime& runtime, tl::index number, const std::vector<tl::index>& values = {}) {
  runtime.fail(&runtime, number, values.data(), std::ssize(values));
  return false;
}

TEST_F(Failures, TheFirstIsReturnedWithItsValues) {
  EXPECT_FALSE(call_graph({}));
  const auto failure =
      call_with([](tl::Runtime& runtime) { return fail(runtime, 3, {-1, 7}) || fail(runtime, 4, {9}); });
  ASSERT_TRUE(failure);
  EXPECT_EQ(failure->number, 3);
  EXPECT_THAT(failure->values, ElementsAre(-1, 7));
}

TEST_F(Failures, ThoseOfSeveralWorkersAreNotMixed) {
  auto task = [](tl::Runtime& runtime, tl::index i, char*) { return fail(runtime, i, {i, -i}); };
  for (int round = 0; round < 100; ++round) {
    const auto failure = call_graph({launch_of({.count = 64, .cycles = kHeavy}, task)});
    ASSERT_TRUE(failure);
    EXPECT_THAT(failure->values, ElementsAre(failure->number, -failure->number));
  }
}

TEST_F(Failures, NoTaskStartsThatDependsOnAFailedOne) {
  for (int threads : {1, 2, 7, 64}) {
    set_num_threads(threads);
    for (tl::index bad = 0; bad < 100; bad += 9) {
      std::vector<int> consumed(100);
      auto produce = [&](tl::Runtime& runtime, tl::index task, char*) {
        return task != bad || fail(runtime, task);
      };
      auto consume = [&](tl::Runtime&, tl::index task, char*) { ++consumed[task]; };
      const tl::Dependency input{.launch = 0, .tasks = same_task};
      const auto failure = call_graph(
          {launch_of({.count = 100, .cycles = kHeavy}, produce),
           launch_of({.count = 100, .cycles = kHeavy, .dependencies = &input, .dependency_count = 1},
                     consume)});
      ASSERT_TRUE(failure);
      EXPECT_EQ(failure->number, bad);
      EXPECT_EQ(consumed[bad], 0);
    }
  }
}

TEST_F(Failures, OneInAnInnerGraphEndsTheLoopsOfOtherTasks) {
  std::atomic<int> looping = 0;
  std::atomic<int> ended = 0;
  auto nothing = [](tl::Runtime&, tl::index, char*) {};
  auto last_fails = [](tl::Runtime& runtime, tl::index task, char*) { return task < 9 || fail(runtime, 5); };
  auto iteration = [&](tl::Runtime& runtime, tl::index task, char*) {
    if (task == 0) {
      eventually([&] { return looping == 3; });
      return run(runtime, {launch_of({.count = 10, .cycles = kHeavy}, last_fails)});
    }
    ++looping;
    ended +=
        eventually([&] { return !run(runtime, {launch_of({.count = task, .cycles = kHeavy}, nothing)}); });
    return false;
  };
  const auto failure = call_graph({launch_of({.count = 4, .cycles = kHeavy, .nests = true}, iteration)});
  ASSERT_TRUE(failure);
  EXPECT_EQ(failure->number, 5);
  EXPECT_EQ(ended, 3);
}

TEST_F(Failures, MemoryThatATaskCannotHaveIsThrownToTheCaller) {
  auto last_is_greedy = [](tl::Runtime& runtime, tl::index task, char*) {
    return runtime.allocate(&runtime, task == 7 ? tl::index{1} << 50 : 5 << 20) != nullptr;
  };
  EXPECT_THAT([&] { call_graph({launch_of({.count = 8, .cycles = kHeavy, .nests = true}, last_is_greedy)}); },
              ThrowsMessage<std::bad_alloc>(HasSubstr("1125899906842624 bytes")));
}

TEST_F(Failures, OneWithNoCauseIsOurBug) {
  EXPECT_THAT([] { call_with([](tl::Runtime&) { return false; }); },
              ThrowsMessage<InternalError>(HasSubstr("without saying why")));
}

}  // namespace
}  // namespace tilewright::runtime
