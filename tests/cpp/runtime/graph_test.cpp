#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <random>
#include <vector>

#include "runtime/support.h"

namespace tilewright::runtime {
namespace {

using Graphs = OnFourThreads;

// Each task hashes what the tasks that it waits for have stored, in plain memory. So a task that starts early
// changes the result, and ThreadSanitizer sees any that is not ordered after its inputs.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    for (tl::index i = 0, count = 1 + below(seed % 8 == 0 ? 150 : 8); i < count; ++i) add_stage();
  }

  std::vector<std::vector<uint64_t>> evaluate() {
    std::vector<tl::Launch> graph;
    for (Stage& stage : stages_) {
      stage.values.assign(stage.launch.count, 0);
      graph.push_back(launch_of(stage.launch, stage));
    }
    call_graph(graph);
    std::vector<std::vector<uint64_t>> values;
    values.reserve(stages_.size());
    for (const Stage& stage : stages_) values.push_back(stage.values);
    return values;
  }

 private:
  struct Stage {
    const std::deque<Stage>* all;
    tl::Launch launch;
    std::vector<tl::Dependency> dependencies;
    mutable std::vector<uint64_t> values;

    uint64_t hash(const tl::Dependency& dependency, tl::index task) const {
      const Stage& input = (*all)[dependency.launch];
      const tl::index count = input.launch.count;
      const tl::Range range =
          dependency.tasks ? dependency.tasks(dependency.closure, task) : tl::Range{0, count};
      uint64_t sum = 0;
      for (tl::index i = std::max<tl::index>(range.first, 0); i < std::min(range.last, count); ++i) {
        sum = sum * 31 + input.values[i];
      }
      if (!dependency.tasks && count == 0 && !input.dependencies.empty() && !input.dependencies[0].tasks) {
        sum += hash(input.dependencies[0], task);
      }
      return sum;
    }

    void operator()(tl::Runtime&, tl::index task, char*) const {
      uint64_t sum = task + 1;
      for (const tl::Dependency& dependency : dependencies) sum = sum * 131 + hash(dependency, task);
      // So that tasks interleave however few the cores.
      if (sum % 16 == 0) std::this_thread::yield();
      values[task] += sum;
    }
  };

  tl::index below(tl::index limit) { return static_cast<tl::index>(random_() % limit); }

  // Rising or scattered, and often reaching past either end.
  const std::vector<tl::Range>& add_ranges(tl::index count, tl::index inputs) {
    std::vector<tl::Range>& ranges = ranges_.emplace_back();
    const bool scattered = below(3) == 0;
    const tl::index width = 1 + below(below(4) == 0 ? 100 : 4);
    for (tl::index task = 0; task < count; ++task) {
      const tl::index first = (scattered ? below(inputs + 4) : task * inputs / count) - 2;
      ranges.push_back({first, first + below(width + 1)});
    }
    return ranges;
  }

  void add_stage() {
    const tl::index earlier = std::ssize(stages_);
    Stage& stage = stages_.emplace_back(Stage{.all = &stages_});
    const tl::index count = below(below(2) == 0 ? 3 : 200);
    for (tl::index i = earlier == 0 ? 0 : below(4); i > 0; --i) {
      tl::Dependency& dependency = stage.dependencies.emplace_back(tl::Dependency{.launch = below(earlier)});
      if (below(4) == 0) continue;
      dependency.closure = add_ranges(count, stages_[dependency.launch].launch.count).data();
      dependency.tasks = [](const void* ranges, tl::index task) {
        return static_cast<const tl::Range*>(ranges)[task];
      };
    }
    stage.launch = {.count = count,
                    .cycles = below(2) == 0 ? kHeavy : static_cast<double>(below(100000)),
                    .nests = below(8) == 0,
                    .dependencies = stage.dependencies.data(),
                    .dependency_count = std::ssize(stage.dependencies)};
  }

  std::mt19937 random_;
  std::deque<Stage> stages_;
  std::deque<std::vector<tl::Range>> ranges_;
};

TEST_F(Graphs, RandomOnesGiveTheSequentialResultOnAnyNumberOfWorkers) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    RandomGraph graph(seed);
    set_num_threads(1);
    const auto expected = graph.evaluate();
    for (int threads : {2, 3, 7, 64}) {
      set_num_threads(threads);
      ASSERT_TRUE(graph.evaluate() == expected) << "seed " << seed << " on " << threads << " threads";
    }
  }
}

TEST_F(Graphs, ConsumersRunWhileTheirProducerIsUnfinished) {
  for (tl::index held : {0, 17, 39}) {
    std::atomic<int> consumed = 0;
    bool overlapped = false;
    auto produce = [&](tl::Runtime&, tl::index task, char*) {
      if (task == held) overlapped = eventually([&] { return consumed > 0; });
    };
    auto consume = [&](tl::Runtime&, tl::index, char*) { ++consumed; };
    const tl::Dependency input{.launch = 0, .tasks = same_task};
    call_graph(
        {launch_of({.count = 40, .cycles = kHeavy}, produce),
         launch_of({.count = 40, .cycles = kHeavy, .dependencies = &input, .dependency_count = 1}, consume)});
    EXPECT_TRUE(overlapped);
    EXPECT_EQ(consumed, 40);
  }
}

TEST_F(Graphs, IndependentLaunchesRunAtOnce) {
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  auto meet = [&](tl::Runtime&, tl::index, char*) {
    ++arrived;
    met += eventually([&] { return arrived == 4; });
  };
  call_graph(std::vector(4, launch_of({.count = 1, .cycles = kHeavy}, meet)));
  EXPECT_EQ(met, 4);
}

TEST_F(Graphs, AWorkerConsumesWhatItHasJustProduced) {
  // The other worker is held up, so this one's order is its own choice.
  set_num_threads(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<tl::index> order;
  std::atomic<bool> seen_enough = false;
  auto record = [&](tl::index base) {
    return [&, base](tl::Runtime&, tl::index task, char*) {
      if (std::this_thread::get_id() != caller) {
        eventually([&] { return seen_enough.load(); });
      } else if (!seen_enough) {
        order.push_back(base + task);
        seen_enough = order.size() == 6;
      }
    };
  };
  const auto produce = record(0);
  const auto consume = record(100);
  const tl::Dependency input{.launch = 0, .tasks = same_task};
  call_graph(
      {launch_of({.count = 20, .cycles = kHeavy}, produce),
       launch_of({.count = 20, .cycles = kHeavy, .dependencies = &input, .dependency_count = 1}, consume)});
  EXPECT_THAT(order, ::testing::ElementsAre(0, 100, 1, 101, 2, 102));
}

TEST_F(Graphs, IdleWorkersComeBackWhenANarrowStageEnds) {
  set_num_threads(9);
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  auto outlast_spinning = [](tl::Runtime&, tl::index, char*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  };
  auto meet = [&](tl::Runtime&, tl::index, char*) {
    ++arrived;
    met += eventually([&] { return arrived == 9; });
  };
  const tl::Dependency all{.launch = 0};
  call_graph({launch_of({.count = 1, .cycles = kHeavy}, outlast_spinning),
              launch_of({.count = 9, .cycles = kHeavy, .dependencies = &all, .dependency_count = 1}, meet)});
  EXPECT_EQ(met, 9);
}

TEST_F(Graphs, AnEmptyLaunchPassesOnItsDependencies) {
  std::atomic<int> produced = 0;
  int seen = 0;
  auto produce = [&](tl::Runtime&, tl::index, char*) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    ++produced;
  };
  auto consume = [&](tl::Runtime&, tl::index, char*) { seen = produced; };
  const tl::Dependency first{.launch = 0, .tasks = same_task};
  const tl::Dependency second{.launch = 1};
  call_graph({launch_of({.count = 20, .cycles = kHeavy}, produce),
              launch_of({.count = 0, .dependencies = &first, .dependency_count = 1}, consume),
              launch_of({.count = 1, .dependencies = &second, .dependency_count = 1}, consume)});
  EXPECT_EQ(seen, 20);
}

}  // namespace
}  // namespace tilewright::runtime
