#include "runtime/trace.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/worker.h"

namespace tilewright::runtime {
namespace {

// The closure of a wrapped launch.
struct Timed {
  const tl::Launch* launch;
  TracedTask* tasks;
  int64_t graph;
  int64_t position;
};

bool run_timed(const void* closure, tl::Runtime* runtime, tl::index task, char* scratch) {
  const Timed& timed = *static_cast<const Timed*>(closure);
  auto& worker = static_cast<Worker&>(*runtime);
  const auto outer = std::exchange(worker.running, TaskId(timed.graph, timed.position, task));
  TracedTask& record = timed.tasks[task];
  record.worker = worker.number;
  record.start = nanoseconds_now();
  const bool succeeded = timed.launch->task(timed.launch->closure, runtime, task, scratch);
  record.end = nanoseconds_now();
  worker.running = outer;
  return succeeded;
}

TracedLaunch blank_record(const tl::Launch& launch, std::span<const tl::Launch> graph) {
  TracedLaunch record{.stage = launch.stage};
  record.tasks.resize(std::max<tl::index>(launch.count, 0));
  for (const tl::Dependency& dependency : std::span(launch.dependencies, launch.dependency_count)) {
    if (!dependency.tasks) record.after.push_back(dependency.launch);
    for (tl::index task = 0; dependency.tasks && task < launch.count; ++task) {
      auto [first, last] = dependency.tasks(dependency.closure, task);
      first = std::max<tl::index>(first, 0);
      last = std::min(last, graph[dependency.launch].count);
      if (first < last) record.tasks[task].needs.emplace_back(dependency.launch, first, last);
    }
  }
  return record;
}

}  // namespace

int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::pair<TracedGraph*, int64_t> Trace::add_graph(std::span<const tl::Launch> launches) {
  const std::scoped_lock lock(mutex_);
  if (room_ >= 0) --room_;
  for (const tl::Launch& launch : launches) {
    if (room_ >= 0) room_ -= std::max<tl::index>(launch.count, 0);
  }
  if (room_ < 0) return {};
  const int64_t number = std::ssize(graphs_);
  return {&graphs_.emplace_back(), number};
}

bool Trace::run_graph(Worker& worker, std::span<const tl::Launch> launches) try {
  const auto [graph, number] = add_graph(launches);
  if (!graph) return worker.run_graph(launches);
  graph->start = nanoseconds_now();
  std::vector<tl::Launch> wrapped(launches.begin(), launches.end());
  std::vector<Timed> closures(launches.size());
  graph->launches.reserve(launches.size());
  for (int64_t i = 0; i < std::ssize(launches); ++i) {
    TracedLaunch& record = graph->launches.emplace_back(blank_record(launches[i], launches));
    closures[i] = {&launches[i], record.tasks.data(), number, i};
    wrapped[i].task = run_timed;
    wrapped[i].closure = &closures[i];
  }
  graph->parent = worker.running;

  const bool succeeded = worker.run_graph(wrapped);
  graph->end = nanoseconds_now();
  return succeeded;
} catch (const std::bad_alloc&) {  // it must not pass through generated code
  worker.outcome.refuse(sizeof(TracedTask), "a profile");
  return false;
}

std::vector<TracedGraph> Trace::take() && {
  return {std::make_move_iterator(graphs_.begin()), std::make_move_iterator(graphs_.end())};
}

}  // namespace tilewright::runtime
