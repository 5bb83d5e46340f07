// An independent axis runs through everything that a loop writes, and no point along it depends on another.
#pragma once

#include "ir/effects.h"

namespace tilewright::passes {

// What a loop defines and touches.
struct LoopFacts {
  explicit LoopFacts(const ir::Op& loop);

  // Whether `index` has one value for the whole loop.
  [[nodiscard]] bool is_invariant(const Index& index) const;

  std::vector<const ir::Op*> ops;  // all that it holds, at any depth
  ir::Effects effects;
  ir::Values defined;
  std::set<int> symbols;
};

// Every element that `op` itself reads or writes, lookups and results included.
std::vector<ir::Element> accesses(const ir::Op& op);
// Substitutes a primitive's indices, and then applies `move` to each element that it accesses, except its
// results.
void move_accesses(ir::Op& op, ir::Substitution substitution,
                   const std::function<ir::Element(ir::Element)>& move);

struct IndependentAxis {
  Index size;
  std::map<ir::Value, int, ir::ValueLess> dimensions;  // its position in each array that the loop changes
  std::map<const ir::Op*, int> axes;                   // an operation without it is repeated for each block
};

// The independent axis along one dimension of a buffer that the loop writes, if there is one.
std::optional<IndependentAxis> find_independent_axis(const LoopFacts& loop, const ir::Value& buffer,
                                                     int dimension);

// Restricts `loop` to `count` points of its independent axis, starting at `origin`.
void cut_independent_axis(ir::Function& function, ir::Op& loop, const LoopFacts& facts,
                          const IndependentAxis& independent, const Index& origin, int64_t count);

}  // namespace tilewright::passes
