// The workers that share a graph, and the graphs that its tasks run in turn.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "runtime/idlers.h"
#include "runtime/worker.h"

namespace tilewright::runtime {

struct Batch;

// A shared graph has an owner: the worker that called `run`, which stays until it ends. Other workers visit
// it while it has tasks ready, and wake the owner when they leave. So a graph finishes even if no other
// worker comes.
class Team {
 public:
  // Runs a graph with the worker's team, or with a new one of `workers` if it has none. True if it succeeded.
  static bool share(Worker& worker, std::span<const tl::Launch> launches, int workers);

 private:
  struct Shared;

  // An owner helps with one batch at a time, and then looks at its own graph again.
  enum class Help { kUntilDry, kOnce, kOnceWithoutNesting };

  Team(const Worker& founder, Shared& outermost, int size, char* memory);
  void work(int number);

  void open(Shared& shared);
  bool close(Shared& shared);
  bool is_over(Shared& shared) const;
  Shared*& link_to(const Shared* shared);

  void see_through(Worker& owner, Shared& shared);
  bool help(Worker& worker, Help how);
  bool can_help(bool may_nest);
  void drain(Worker& worker, Shared& shared, int& seat);
  void run_batch(Worker& worker, Shared& shared, const Batch& batch);
  void offer(Shared& shared);

  Outcome& outcome_;
  Instruments instruments_;
  tl::index threads_;  // that the call may use
  int size_;
  Shared& outermost_;
  Idlers idlers_;
  std::atomic<bool> dismissed_ = false;
  std::mutex mutex_;              // guards the list, and keeps a graph alive while it is searched
  Shared* graphs_ = &outermost_;  // oldest first, because outer tasks are the larger
};

}  // namespace tilewright::runtime
