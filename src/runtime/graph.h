// A graph of launches while it runs: which tasks may start, and which a worker should take next.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <span>

#include "runtime/progress.h"
#include "tilelib/abi.h"

namespace tilewright::runtime {

struct Batch {
  tl::index launch;
  tl::index queue;
  tl::index number;
};

// Safe from any number of workers at once, without locks. The queues are filled in advance, so finishing a
// task pushes nothing: a worker checks whether the batch at the front of a queue has its inputs. Those of the
// earliest unfinished launch always do, so any one worker can finish the graph.
class Graph {
 public:
  // What the constructor needs at `memory`, which is aligned to kAlignment.
  static size_t bytes(std::span<const tl::Launch> launches, int workers);
  Graph(std::span<const tl::Launch> launches, int workers, char* memory);

  // The best batch that may start now. `seat`, below `workers`, says which queues are the worker's own.
  std::optional<Batch> find(int seat, bool may_nest);
  // Takes that batch. If it was stolen from another worker's queue, the seat moves there, to continue with
  // the tasks after it.
  std::optional<Batch> claim(int& seat, bool may_nest);
  // Takes the batch after `done` in its queue, unless another might be better. That needs no search.
  std::optional<Batch> claim_next(const Batch& done);

  const tl::Launch& launch(const Batch& batch) const { return launches_[batch.launch]; }
  tl::Range tasks(const Batch& batch) const { return states_[batch.launch].progress.tasks(batch.number); }

  void finish(const Batch& batch) { states_[batch.launch].progress.finish(batch.number); }
  bool finished() { return first_incomplete() == std::ssize(launches_); }

 private:
  struct State {
    Progress progress;
    std::atomic<bool> complete = false;
    bool feeds_rows = false;  // some launch may start on a part of its results
  };

  // Whether a launch has finished, and so have all that it depends on.
  bool complete(tl::index launch);
  tl::index first_incomplete();
  tl::index end_of_search(tl::index first) const;
  bool has_whole_inputs(tl::index launch);
  bool has_inputs(const Batch& batch) const;
  std::optional<Batch> find_in(tl::index launch, int seat, bool steal);

  std::span<const tl::Launch> launches_;
  int workers_;
  State* states_;
  std::atomic<tl::index> known_complete_ = 0;  // all launches before this one are complete
};

}  // namespace tilewright::runtime
