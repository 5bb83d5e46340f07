#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <numeric>
#include <vector>

#include "runtime/support.h"

namespace tilewright::runtime {
namespace {

using Nesting = OnFourThreads;

constexpr int kDepth = 4;

// A ragged tree of graphs. Each task hashes its children's results, which they store in its workspace.
struct Tree {
  uint64_t evaluate(tl::Runtime& runtime, uint64_t node, int depth) {
    if (depth == kDepth) return node;
    // A waiting worker takes no nesting task from elsewhere, so a stack only ever goes down the tree.
    thread_local int enclosing = -1;
    if (depth <= enclosing) stack_went_sideways = true;
    const int before = std::exchange(enclosing, depth);

    const auto count = static_cast<tl::index>(depth == 0 ? 9 : node % 7);
    char* block = runtime.allocate(&runtime, count * sizeof(uint64_t));
    auto* values = reinterpret_cast<uint64_t*>(block);
    auto visit = [&](tl::Runtime& own, tl::index task, char* scratch) {
      *scratch = static_cast<char>(task);
      values[task] = evaluate(own, node * 13 + task * 5 + 1, depth + 1) + *scratch;
      if (values[task] % 8 == 0) std::this_thread::yield();
    };
    uint64_t hash = 0;
    auto combine = [&](tl::Runtime&, tl::index, char*) {
      hash = std::accumulate(values, values + count, node, [](uint64_t a, uint64_t b) { return a * 31 + b; });
    };
    const tl::Dependency all{.launch = 0};
    run(runtime, {launch_of({.count = count,
                             .scratch_bytes = 1,
                             .cycles = node % 5 == 1 ? 1 : kHeavy,
                             .nests = depth + 1 < kDepth},
                            visit),
                  launch_of({.count = 1, .dependencies = &all, .dependency_count = 1}, combine)});
    runtime.release(&runtime, block);
    enclosing = before;
    return hash;
  }

  uint64_t evaluate(uint64_t root) {
    uint64_t hash = 0;
    call_with([&](tl::Runtime& runtime) {
      hash = evaluate(runtime, root, 0);
      return true;
    });
    return hash;
  }

  std::atomic<bool> stack_went_sideways = false;
};

TEST_F(Nesting, ARaggedTreeGivesTheSequentialResultOnBoundedStacks) {
  Tree tree;
  for (uint64_t root = 0; root < 20; ++root) {
    set_num_threads(1);
    const uint64_t expected = tree.evaluate(root);
    for (int threads : {2, 3, 7, 64}) {
      set_num_threads(threads);
      ASSERT_EQ(tree.evaluate(root), expected) << "root " << root << " on " << threads << " threads";
    }
  }
  EXPECT_FALSE(tree.stack_went_sideways);
}

TEST_F(Nesting, OneLongIterationOfALoopGetsEveryWorker) {
  for (tl::index iterations : {1, 2, 50}) {
    for (double guess : {1.0, kHeavy}) {
      std::atomic<int> arrived = 0;
      std::atomic<int> met = 0;
      auto meet = [&](tl::Runtime&, tl::index, char*) {
        ++arrived;
        met += eventually([&] { return arrived == 4; });
      };
      auto iteration = [&](tl::Runtime& runtime, tl::index task, char*) {
        return task + 1 < iterations || run(runtime, {launch_of({.count = 4, .cycles = kHeavy}, meet)});
      };
      call_graph({launch_of({.count = iterations, .cycles = guess, .nests = true}, iteration)});
      EXPECT_EQ(met, 4) << iterations << " iterations, guessed at " << guess;
    }
  }
}

TEST_F(Nesting, AWorkerThatWaitsForItsGraphHelpsWithAnother) {
  // Three workers: one is held in the first graph, whose owner is then the only one left to join the
  // second's.
  set_num_threads(3);
  std::atomic<int> iterations = 0;
  std::atomic<bool> held = false;
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  auto both_arrive = [&] { return eventually([&] { return arrived == 2; }); };
  auto iteration = [&](tl::Runtime& owner, tl::index task, char*) {
    ++iterations;
    eventually([&] { return iterations == 2 && (task == 0 || held); });
    auto hold = [&](tl::Runtime& runtime, tl::index, char*) {
      if (&runtime == &owner) return eventually([&] { return held.load(); });
      held = true;
      return both_arrive();
    };
    auto meet = [&](tl::Runtime&, tl::index, char*) {
      ++arrived;
      met += both_arrive();
    };
    const tl::Launch pair{.count = 2, .cycles = kHeavy};
    return run(owner, {task == 0 ? launch_of(pair, hold) : launch_of(pair, meet)});
  };
  call_graph({launch_of({.count = 2, .cycles = kHeavy, .nests = true}, iteration)});
  EXPECT_EQ(met, 2);
}

}  // namespace
}  // namespace tilewright::runtime
