// A record of the tasks of one call. It wraps their launches, so the scheduler knows nothing of it.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "tilelib/abi.h"

namespace tilewright::runtime {

struct Worker;

using TaskId = std::tuple<int64_t, int64_t, int64_t>;  // a graph, a launch in it, and a task of that

int64_t nanoseconds_now();

struct TracedTask {
  int worker = -1;  // if it never ran
  int64_t start = 0;
  int64_t end = 0;
  std::vector<std::tuple<int64_t, int64_t, int64_t>> needs;  // an earlier launch, and its tasks [first, last)
};

struct TracedLaunch {
  int64_t stage = 0;
  std::vector<TracedTask> tasks;
  std::vector<int64_t> after;  // the earlier launches that it waits for whole
};

struct TracedGraph {
  std::optional<TaskId> parent;
  int64_t start = 0;
  int64_t end = 0;
  std::vector<TracedLaunch> launches;
};

class Trace {
 public:
  // Each graph uses the room of one extra task.
  explicit Trace(int64_t most_tasks) : room_(most_tasks) {}

  // As Worker::run_graph, from any worker.
  bool run_graph(Worker& worker, std::span<const tl::Launch> launches);

  // These are for when the call has ended. The room is negative if it ran out, and graphs are missing.
  [[nodiscard]] int64_t room() const { return room_; }
  std::vector<TracedGraph> take() &&;

 private:
  // Null if there is no room. It also gives the graph's number.
  std::pair<TracedGraph*, int64_t> add_graph(std::span<const tl::Launch> launches);

  std::mutex mutex_;
  int64_t room_;
  std::deque<TracedGraph> graphs_;
};

}  // namespace tilewright::runtime
