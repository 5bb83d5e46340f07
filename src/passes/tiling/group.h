// Fused groups, and the schedules that say how to tile them.
#pragma once

#include <map>
#include <set>

#include "ir/effects.h"

namespace tilewright::passes {

// The rows [first, first + count) of some Stores, where count is at most `rows`. See bands.h.
struct Band {
  Index first;
  Index count;
  int64_t rows = 0;
  std::map<const ir::Op*, int> axes;  // along which each Store has its rows
  std::map<ir::Value, int> buffers;   // the workspace that holds only these rows, and along which dimension
};

// Stores that run as one launch, with the producers that their tasks compute tile by tile on the way.
struct Group {
  std::vector<const ir::Op*> stores;
  std::vector<const ir::Op*> producers;
  // The buffer that holds each tensor which is read here but made elsewhere.
  const std::map<ir::Value, ir::Value>* workspaces = nullptr;

  // Whether it is part of a task, and so cannot have tasks of its own.
  bool serial = false;
  bool may_split = true;              // whether a reduction may be split among tasks
  bool shares_grid = false;           // with other iterations of a loop; it is then split only for few rows
  const ir::Values* local = nullptr;  // if it is serial: the buffers that lie in the task
  const Band* band = nullptr;         // set if it computes only one band of rows

  [[nodiscard]] std::vector<const ir::Op*> members() const;  // the Stores, and then the producers
  // The producer of this group that makes `value`, or null.
  [[nodiscard]] const ir::Op* producer(const ir::Value& value) const;
};

// Makes lookups read the workspace that holds their tensors.
ir::Substitution lookups_from_memory(const std::map<ir::Value, ir::Value>& workspaces);

// Any schedule that can be built gives the right answer; they differ only in speed. Axes are known by the
// ids of their variables.
struct Schedule {
  std::map<int, int64_t> blocks;  // for each axis that can be a loop: a Store's, a reduced one, a top-k's
  std::set<int> parallel;         // the first Store's axes whose blocks are tasks; others are loops in a task
  std::vector<int> order;         // the positions of its axes, the outermost first; none for their own order
  std::map<const ir::Op*, const Form*> forms;
  const ir::Op* split = nullptr;  // a reduction that is split among tasks when there are too few
  int tasks_per_worker = 8;       // the aim of a split: more tasks balance better, but each has a cost

  friend bool operator==(const Schedule&, const Schedule&) = default;
};

// Classes of a group's axes that correspond, because one indexes the tensor that the other runs over. A class
// has one block size, so a tile can be computed once and used by several readers.
class AxisClasses {
 public:
  explicit AxisClasses(const Group& group);

  [[nodiscard]] int of(const ir::Axis& axis) const;
  // The axis of `store` that can take the same span in each task as `axis` of the first Store, or -1.
  [[nodiscard]] int partner(const ir::Axis& axis, const ir::Op& store) const;

 private:
  const Group& group_;
  std::map<int, int> parent_;
};

// The axes of an operation that the tiler cuts into blocks.
std::vector<const ir::Axis*> looped_axes(const ir::Op& op);

}  // namespace tilewright::passes
