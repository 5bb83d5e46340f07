// Run-time loops; tilewright/control.h says how they are traced.
#pragma once

#include "frontend/region.h"
#include "frontend/variable.h"
#include "tilewright/control.h"

namespace tilewright::frontend {

// Scalars are carried from the first trace on. A tensor is itself in the body, so that writes reach it, until
// a trace shows that its variable is rebound.
class LoopTracer {
 public:
  LoopTracer(std::shared_ptr<Graph> graph, const std::optional<Range>& range);

  bool trace(Variables& variables);
  [[nodiscard]] Index index() const;
  void leave_if(const Tensor& condition, const Variables& variables);

 private:
  struct Slot {
    Variable variable;
    Tensor before;
    Tensor inside;  // at the start of an iteration
    bool carried;
    bool rebound = false;
  };

  [[nodiscard]] Operation operation(const std::vector<Tensor>& operands = {}) const;
  void begin(Variables& variables);
  void hand_over(const Variables& variables);
  void end(Variables& variables);

  std::shared_ptr<Graph> graph_;
  std::optional<Range> range_;
  Index length_;  // of the range; negative if it is empty
  Index count_;
  ir::Location location_;
  std::vector<Slot> slots_;
  bool ended_ = false;

  // Of the present trace.
  std::optional<Region> body_;
  std::vector<ir::Axis> axes_;
  std::vector<Origins> origins_;  // of what the body binds the variables to
  bool again_ = false;
  bool can_end_ = false;
};

}  // namespace tilewright::frontend
