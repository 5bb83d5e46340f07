// The cost model. It prices the Tile IR that a schedule really gives, so recomputation, packing, copies and
// idle cores need no rules of their own: they are in the IR.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::passes {

// Estimated cycles from start to finish of what tile_group gave. `values` holds the function's integers, and
// has room for every symbol.
double estimate_cycles(std::span<const ir::Op> ops, std::vector<int64_t> values, const Target& target);

// A rough count of the cycles that a Tensor IR operation takes on one core, for any sizes.
Index rough_cycles(const ir::Op& op, const Target& target);

// One compilation serves every run-time size, and must not depend on the sizes of the call that happened to
// come first. So a plan is scored on a few typical sets of sizes, each relative to the work that it holds.
class CostModel {
 public:
  CostModel(const ir::Function& function, const Target& target);

  // Lower is better. Scores of separate launches add up. Ids in `ops` are below `next_id`.
  [[nodiscard]] double score(std::span<const ir::Op> ops, int next_id) const;

  // Whether `tensor` grows with the product of two run-time sizes, and so outgrows the arguments and results.
  [[nodiscard]] bool outgrows_arguments(const ir::Array& tensor) const;

 private:
  struct Scenario {
    std::vector<int64_t> values;
    double weight;
  };
  const ir::Function& function_;
  const Target& target_;
  std::vector<Scenario> scenarios_;
};

}  // namespace tilewright::passes
