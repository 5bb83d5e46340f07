// The tracing of one region of a loop or a branch.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

// Each loop may trace its body two or three times, so the time to trace grows quickly with their depth.
inline constexpr int kMaxNestedLoops = 8;
inline constexpr int kMaxNestedRegions = 32;

// Operations go into it from its construction until `leave`. If it is destroyed before, they are discarded.
class Region {
 public:
  Region(const Operation& op, bool is_loop);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { graph_->discard(*scope_, start_); }

  [[nodiscard]] const Scope& scope() const { return *scope_; }
  [[nodiscard]] const Graph::Mark& start() const { return start_; }
  void require_innermost(const Operation& op) const;
  void leave() { graph_->leave(); }
  void reenter() { graph_->enter(scope_); }
  ir::Region take() { return {.ops = std::move(scope_->ops)}; }

 private:
  std::shared_ptr<Graph> graph_;
  Graph::Mark start_;
  std::shared_ptr<Scope> scope_;
};

std::shared_ptr<Graph> graph_of(Builder& builder);

}  // namespace tilewright::frontend
