// An axis that runs through everything that a loop writes, so that its points are independent of each other.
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
// A primitive with its indices substituted, and then each of those elements but its results replaced.
void move_accesses(ir::Op& op, ir::Substitution substitution,
                   const std::function<ir::Element(ir::Element)>& move);

struct IndependentAxis {
  Index size;
  std::map<ir::Value, int, ir::ValueLess> dimensions;  // of the arrays that change in the loop and have it
  std::map<const ir::Op*, int> axes;                   // an operation without it is repeated for each block
};

// The independent axis along one dimension of a buffer that the loop writes, if there is one.
std::optional<IndependentAxis> find_independent_axis(const LoopFacts& loop, const ir::Value& buffer, int dimension);

// Makes `loop`, in which the independent axis was found, handle only `count` points of it from `origin` on.
void cut_independent_axis(ir::Function& function, ir::Op& loop, const LoopFacts& facts, const IndependentAxis& independent,
                const Index& origin, int64_t count);

}  // namespace tilewright::passes
