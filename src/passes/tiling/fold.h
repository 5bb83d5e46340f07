// Long reductions: a loop over blocks that carries a partial result, and its split over several tasks.
#pragma once

#include "passes/tiling/task_builder.h"

namespace tilewright::passes {

// The state of one tile of a Reduce, a Contract or a TopK: one running tile, or a top-k's two.
using State = std::vector<ir::Value>;

class Fold {
 public:
  // `blocks` is how many turns the loop takes.
  Fold(TaskBuilder& task, const ir::Op& stage, const Index& blocks);

  // Opens the loop over all blocks or, if `split`, over this task's share. Gives the block's number.
  Index open(const std::string& name, bool split);
  // Takes in one block and closes the loop. `part` is a Map whose operand is the block's own reduction, or a
  // TopK of the block's items; it lacks inputs and results.
  State close(ir::Op part);

  // The result of a TopK that has only the one block.
  static State select_once(TaskBuilder& task, const ir::Op& stage, ir::Op part);

 private:
  State absorb(ir::Op part);
  State combine_shares(const State& own);

  TaskBuilder& task_;
  const ir::Op& stage_;
  Index blocks_;
  DType carried_;
  Index shares_ = 1;  // how many tasks share the loop
  Index share_;       // which of them this is
  Index tiles_;       // how many such sets of tasks there are
  Index tile_;        // which of them this is
};

}  // namespace tilewright::passes
