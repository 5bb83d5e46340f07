// Long reductions: a loop over blocks that carries a partial result, and can be split among several tasks.
#pragma once

#include "passes/tiling/task_builder.h"

namespace tilewright::passes {

// A tile for each result of a Reduce, a Contract, an ExpContract or a TopK.
using State = std::vector<ir::Value>;

// One block's contribution, as operations that lack inputs and results: a TopK of the block's items, or else
// a Map for each of the block's results that reads it.
using Part = std::vector<ir::Op>;

Part part_from(TaskBuilder& task, const ir::Op& producer, const State& block);
// The result of a TopK that has only the one block.
State select_once(TaskBuilder& task, const ir::Op& producer, Part part);

class ReductionLoop {
 public:
  // `blocks` is how many iterations the loop takes.
  ReductionLoop(TaskBuilder& task, const ir::Op& producer, const Index& blocks);

  // Opens the loop over all blocks or, given a number of tasks to aim at for each worker, over this task's
  // split. Returns the block's number. The loop ends early at block `end`, if there is one.
  Index open(const std::string& name, std::optional<int> tasks_per_worker, const std::optional<Index>& end);
  // Skips the block unless `condition` is positive. Gives a symbol that is 0: what uses it is skipped too.
  // `kept` is as in ir::Loop.
  Index only_if(const Index& condition, double kept);
  // Accumulates the block and closes the loop.
  State close(Part part);

  // An alternative for a block that updates the state itself. `carry` returns the state at the start of an
  // iteration, laid out for the product `op` with this axis innermost, and `close` ends the loop.
  State carry(const ir::Op& op, int innermost);
  State close(State updated);

 private:
  State absorb(Part part, int loops);
  State finish(State state);
  State merge_exponentials(Part part, const State& state);
  // The tasks whose partial results are combined: set `set` of `sets`, which has `count` of at most `most`.
  struct Parties {
    Index sets;
    Index set;
    Index most;
    Index count;
    Index own;  // this task's place among them
  };

  State combine(const State& own, const Parties& parties);
  State combine_splits(const State& own);

  TaskBuilder& task_;
  const ir::Op& producer_;
  Index blocks_;
  DType carried_;
  int loops_ = 1;
  Index splits_ = 1;  // how many tasks the loop is split among
  Index share_;       // how many blocks each takes
  Index split_;       // which of them this is
  Index tiles_;       // how many output tiles there are, each with its own splits
  Index tile_;        // which of them this is
};

}  // namespace tilewright::passes
