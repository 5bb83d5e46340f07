#include "runtime/graph.h"

#include <algorithm>
#include <new>

namespace tilewright::runtime {
namespace {

// How many launches may be in progress, which bounds the cost of a search in a long graph.
constexpr tl::index kLookAhead = 64;

std::span<const tl::Dependency> dependencies(const tl::Launch& launch) {
  return {launch.dependencies, static_cast<size_t>(launch.dependency_count)};
}

}  // namespace

size_t Graph::bytes(std::span<const tl::Launch> launches, int workers) {
  size_t total = launches.size() * sizeof(State);
  for (const tl::Launch& launch : launches) total += Progress::bytes(launch, workers);
  return total;
}

Graph::Graph(std::span<const tl::Launch> launches, int workers, char* memory)
    : launches_(launches), workers_(workers), states_(reinterpret_cast<State*>(memory)) {
  memory += launches.size() * sizeof(State);
  for (size_t i = 0; i < launches.size(); ++i) {
    new (states_ + i) State{.progress = Progress(launches[i], workers, memory)};
    memory += Progress::bytes(launches[i], workers);
    for (const tl::Dependency& dependency : dependencies(launches[i])) {
      if (dependency.tasks && launches[i].count > 0) states_[dependency.launch].feeds_rows = true;
    }
  }
}

bool Graph::complete(tl::index launch) {
  State& state = states_[launch];
  if (state.complete) return true;
  if (!state.progress.finished()) return false;
  for (const tl::Dependency& dependency : dependencies(launches_[launch])) {
    if (!complete(dependency.launch)) return false;
  }
  state.complete = true;
  return true;
}

tl::index Graph::first_incomplete() {
  const tl::index known = known_complete_;
  tl::index first = known;
  while (first < std::ssize(launches_) && complete(first)) ++first;
  // A slower worker may store a lower number, which is still a valid bound.
  if (first != known) known_complete_ = first;
  return first;
}

// In a long chain, little can start that lies beyond a few launches which are still waiting.
tl::index Graph::end_of_search(tl::index first) const {
  const tl::index last = std::min(first + kLookAhead, std::ssize(launches_));
  tl::index end = first;
  for (int waiting = 0; end < last && waiting < 2 + workers_; ++end) {
    const std::span queues = states_[end].progress.queues();
    if (launches_[end].dependency_count > 0 && !queues.empty() && queues[0].next == 0) ++waiting;
  }
  return end;
}

bool Graph::has_whole_inputs(tl::index launch) {
  return std::ranges::all_of(dependencies(launches_[launch]), [&](const tl::Dependency& dependency) {
    return dependency.tasks || complete(dependency.launch);
  });
}

bool Graph::has_inputs(const Batch& batch) const {
  const tl::Range own = tasks(batch);
  for (const tl::Dependency& dependency : dependencies(launch(batch))) {
    const Progress& producer = states_[dependency.launch].progress;
    if (!dependency.tasks || producer.finished()) continue;
    // Backwards, because the last task's inputs are the likeliest to be missing.
    for (tl::index task = own.last; task-- > own.first;) {
      if (!producer.finished(dependency.tasks(dependency.closure, task))) return false;
    }
  }
  return true;
}

std::optional<Batch> Graph::find_in(tl::index launch, int seat, bool steal) {
  const Progress& progress = states_[launch].progress;
  if (launches_[launch].count <= 0 || !has_whole_inputs(launch) || progress.finished()) return std::nullopt;
  const std::span queues = progress.queues();
  const tl::index count = std::ssize(queues);
  const tl::index own = seat * count / workers_;
  for (tl::index step = steal ? 1 : 0; step < (steal ? count : 1); ++step) {
    const tl::index queue = (own + step) % count;
    const Batch batch{.launch = launch, .queue = queue, .number = queues[queue].next};
    if (batch.number < queues[queue].end && has_inputs(batch)) return batch;
  }
  return std::nullopt;
}

std::optional<Batch> Graph::find(int seat, bool may_nest) {
  const tl::index first = first_incomplete();
  const tl::index end = end_of_search(first);
  for (const bool steal : {false, true}) {
    // Consumers come first, the latest first, while their inputs are in the cache. Launches that need nothing
    // then start in order, since an early one tends to have more waiting for it.
    for (const bool consumers : {true, false}) {
      for (tl::index i = 0; i < end - first; ++i) {
        const tl::index at = consumers ? end - 1 - i : first + i;
        const tl::Launch& launch = launches_[at];
        if ((launch.dependency_count > 0) != consumers || (launch.nests && !may_nest)) continue;
        if (const auto batch = find_in(at, seat, steal)) return batch;
      }
    }
  }
  return std::nullopt;
}

std::optional<Batch> Graph::claim(int& seat, bool may_nest) {
  while (const auto batch = find(seat, may_nest)) {
    const std::span queues = states_[batch->launch].progress.queues();
    tl::index expected = batch->number;
    if (!queues[batch->queue].next.compare_exchange_strong(expected, expected + 1)) continue;
    const tl::index count = std::ssize(queues);
    if (seat * count / workers_ != batch->queue)
      seat = static_cast<int>((batch->queue * workers_ + count - 1) / count);
    return batch;
  }
  return std::nullopt;
}

std::optional<Batch> Graph::claim_next(const Batch& done) {
  const State& state = states_[done.launch];
  Progress::Queue& queue = state.progress.queues()[done.queue];
  const Batch batch{.launch = done.launch, .queue = done.queue, .number = queue.next};
  tl::index expected = batch.number;
  const bool is_taken = !state.feeds_rows && batch.number < queue.end && has_inputs(batch) &&
                        queue.next.compare_exchange_strong(expected, expected + 1);
  return is_taken ? std::optional(batch) : std::nullopt;
}

}  // namespace tilewright::runtime
