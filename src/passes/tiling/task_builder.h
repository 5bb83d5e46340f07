#pragma once

#include <unordered_map>

#include "ir/function.h"
#include "ir/target.h"
#include "passes/tiling/window.h"

namespace tilewright::passes {

// Ends an attempt to tile a group. The search tries many schedules, and expects some to fail.
class Unschedulable : public std::exception {
 public:
  explicit Unschedulable(const char* why) : why_(why) {}
  [[nodiscard]] const char* what() const noexcept override { return why_; }

 private:
  const char* why_;  // a literal
};

// Assembles one launch. Each operation goes into the outermost open loop that defines all it uses, so
// whatever does not change from one iteration to the next is made once, before the loop.
class TaskBuilder {
 public:
  TaskBuilder(ir::Function& function, const Target& target)
      : function(function), target(target), scopes_(1) {}

  ir::Function& function;
  const Target& target;

  // An axis of a tile.
  ir::Axis local_axis(const std::string& name, const Span& span, ir::Role role);
  // Block `number` of an axis that is cut into blocks of `size`.
  Span block(const ir::Axis& axis, int64_t size, const Index& number);

  Index let(const std::string& name, const Index& value, ir::Interval bounds,
            std::optional<Index> limit = std::nullopt);
  std::vector<ir::Value> place(ir::Op op);

  // These give the new variable.
  Index add_grid_axis(const std::string& name, const Index& count);
  Index open_loop(const std::string& name, const Index& count, const ir::Loop& kind = {});
  // Carries a tile through the innermost `loops` open loops, and gives its value at the start of an
  // iteration.
  ir::Value carry(ir::Value initial, int loops);
  std::vector<ir::Value> close_loop(std::vector<ir::Value> yields = {});

  // Whatever uses one of `pinned` stays inside the branch.
  void open_if(const Index& condition, const std::vector<ir::Value>& pinned);
  std::vector<ir::Value> close_if(std::vector<ir::Value> yields, std::vector<ir::Value> otherwise);

  // How many loops are around a tile's definition; negative once one of them is closed.
  [[nodiscard]] int depth(const ir::Value& tile) const { return depth(tile->id); }
  [[nodiscard]] const std::vector<ir::Axis>& grid() const { return grid_; }

  // What runs once, ahead of the launch.
  void before_launch(ir::Op op) { host_.push_back(std::move(op)); }
  Index let_before_launch(const std::string& name, const Index& value, ir::Interval bounds);

  // Those operations, and then the launch.
  std::vector<ir::Op> finish(const ir::Op& origin) &&;

 private:
  using Depths = uint64_t;  // a bit for each open scope

  struct Scope {
    ir::Op op;  // the loop or branch, without its region
    ir::Region region;
    Depths uses = 0;
    std::vector<int> defined;
  };

  [[nodiscard]] int depth(int id) const;
  void define(int id, size_t depth);
  std::vector<ir::Value> place(ir::Op op, Depths uses);
  std::vector<ir::Value> close(std::vector<ir::Value> yields,
                               std::optional<std::vector<ir::Value>> otherwise);
  ir::Value copy_of(const ir::Value& tile);

  std::vector<Scope> scopes_;
  std::unordered_map<int, int> depths_;
  std::vector<ir::Axis> grid_;
  std::vector<ir::Op> host_;
};

}  // namespace tilewright::passes
