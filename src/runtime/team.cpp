#include "runtime/team.h"

#include "runtime/graph.h"
#include "runtime/launcher.h"

namespace tilewright::runtime {
namespace {

constexpr const char* kPurpose = "a kernel's task graph";

}  // namespace

struct Team::Shared {
  Graph graph;
  int owner;
  std::atomic<int> visitors = 0;  // rises only under the team's lock
  Shared* next = nullptr;
};

Team::Team(const Worker& founder, Shared& outermost, int size, char* memory)
    : outcome_(founder.outcome),
      instruments_(founder.instruments),
      threads_(founder.workers),
      size_(size),
      outermost_(outermost),
      idlers_(size, memory) {}

bool Team::share(Worker& worker, std::span<const tl::Launch> launches, int workers) {
  const Arena::Scope scope(worker.arena);
  const int size = worker.team ? worker.team->size_ : workers;
  char* books = worker.take(Graph::bytes(launches, size), kPurpose);
  if (!books) return false;
  Shared shared{.graph = Graph(launches, size, books), .owner = worker.number};

  if (worker.team) {
    worker.team->open(shared);
    worker.team->see_through(worker, shared);
  } else if (char* memory = worker.take(Idlers::bytes(size), kPurpose)) {
    Team team(worker, shared, size, memory);
    run({.work = [](void* self, int number) { static_cast<Team*>(self)->work(number); },
         .context = &team,
         .workers = size});
  }
  return !worker.outcome.stopped();
}

// Worker 0 is the founder's thread.
void Team::work(int number) {
  Worker worker(outcome_, instruments_, threads_, this, number);
  if (number == 0) {
    see_through(worker, outermost_);
    dismissed_ = true;
    for (int other = 1; other < size_; ++other) idlers_.rouse(other);
    return;
  }
  while (!dismissed_) {
    if (!help(worker, Help::kUntilDry))
      idlers_.rest(number, true, [&] { return dismissed_ || can_help(true); });
  }
}

void Team::open(Shared& shared) {
  const std::lock_guard lock(mutex_);
  link_to(nullptr) = &shared;
}

// False while the graph has tasks left or a visitor.
bool Team::close(Shared& shared) {
  if (!is_over(shared)) return false;
  const std::lock_guard lock(mutex_);
  if (shared.visitors > 0) return false;
  link_to(&shared) = shared.next;
  return true;
}

bool Team::is_over(Shared& shared) const {
  return shared.visitors == 0 && (outcome_.stopped() || shared.graph.finished());
}

Team::Shared*& Team::link_to(const Shared* shared) {
  Shared** link = &graphs_;
  while (*link != shared) link = &(*link)->next;
  return *link;
}

void Team::see_through(Worker& owner, Shared& shared) {
  // Inside a task, running another graph's nesting task could deepen the stack without bound.
  const bool may_nest = &shared == &outermost_;
  auto has_work = [&] {
    return is_over(shared) || (!outcome_.stopped() && shared.graph.find(0, true)) || can_help(may_nest);
  };
  for (int seat = 0;;) {
    drain(owner, shared, seat);
    if (close(shared)) return;
    if (!help(owner, may_nest ? Help::kOnce : Help::kOnceWithoutNesting)) {
      idlers_.rest(owner.number, may_nest, has_work);
      if (owner.number == 0) outcome_.stop_if_interrupted();
    }
  }
}

// Visits the oldest graph that has a task ready. False if none has.
bool Team::help(Worker& worker, Help how) {
  if (outcome_.stopped()) return false;
  std::unique_lock lock(mutex_);
  for (Shared* shared = graphs_; shared; shared = shared->next) {
    const int owner = shared->owner;
    int seat = (worker.number - owner + size_) % size_;
    const auto batch = shared->graph.claim(seat, how != Help::kOnceWithoutNesting);
    if (!batch) continue;
    ++shared->visitors;
    lock.unlock();
    run_batch(worker, *shared, *batch);
    if (how == Help::kUntilDry) {
      drain(worker, *shared, seat);
    } else {
      offer(*shared);
    }
    // The last one out lets the owner destroy the graph.
    if (--shared->visitors == 0) idlers_.rouse(owner);
    return true;
  }
  return false;
}

bool Team::can_help(bool may_nest) {
  if (outcome_.stopped()) return false;
  const std::lock_guard lock(mutex_);
  for (Shared* shared = graphs_; shared; shared = shared->next) {
    if (shared->graph.find(0, may_nest)) return true;
  }
  return false;
}

void Team::drain(Worker& worker, Shared& shared, int& seat) {
  for (std::optional<Batch> batch; !outcome_.stopped();) {
    if (batch) batch = shared.graph.claim_next(*batch);
    if (!batch) batch = shared.graph.claim(seat, true);
    if (!batch) return;
    run_batch(worker, shared, *batch);
  }
}

void Team::run_batch(Worker& worker, Shared& shared, const Batch& batch) {
  offer(shared);
  if (worker.run_tasks(shared.graph.launch(batch), shared.graph.tasks(batch))) shared.graph.finish(batch);
}

// Wakes idle workers if tasks are ready. A worker first takes its own next batch, so that a chain of single
// tasks stays on one core and wakes nobody.
void Team::offer(Shared& shared) {
  if (!idlers_.any() || !shared.graph.find(0, true)) return;
  idlers_.rouse(shared.owner);
  idlers_.rouse_some(/*nests=*/!shared.graph.find(0, false));
}

}  // namespace tilewright::runtime
