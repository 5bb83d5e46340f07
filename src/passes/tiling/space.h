// The schedules of one group, as points that a search can step between.
#pragma once

#include "ir/target.h"
#include "passes/backend.h"
#include "passes/settings.h"
#include "passes/tiling/form.h"
#include "passes/tiling/growth.h"
#include "passes/tiling/tiler.h"

namespace tilewright::passes {

// The looped axes of one class, whose block size is one variable of the search.
struct Knob {
  std::vector<const ir::Axis*> axes;
  std::vector<int64_t> sizes;  // ascending
  bool hinted = false;
  bool stored = false;  // some Store runs over it

  // The position of the least size that is at least `size`, or else of the largest.
  [[nodiscard]] int nearest(int64_t size) const;
};

struct Choice {
  std::vector<int> sizes;      // for each knob, a position in its sizes
  std::vector<bool> parallel;  // for each axis of the grid
  std::vector<int> order;      // as a Schedule's
  std::vector<int> forms;      // for each contraction, a position among the back end's
  int split = -1;              // a position among the reductions
  int tasks_per_worker = Schedule{}.tasks_per_worker;
  friend auto operator<=>(const Choice&, const Choice&) = default;
};

class ScheduleSpace {
 public:
  // If `hinted`, a knob that the function has a hint for has only that size.
  ScheduleSpace(const ir::Function& function, const Group& group, const Target& target, bool hinted);

  // Takes what `start` says, and for the rest `form` and a tile that fits in cache.
  [[nodiscard]] Choice adopt(const Schedule& start, int form = 0) const;
  [[nodiscard]] Schedule schedule(const Choice& choice) const;
  [[nodiscard]] Setting setting(const Choice& choice) const;
  // Nothing if it is not a setting of such a group.
  [[nodiscard]] std::optional<Choice> choice(const Setting& setting) const;

  // Tile IR that is only for pricing, and the id after its last.
  struct Trial : Tiling {
    int next_id = 0;
  };
  [[nodiscard]] Trial build(const Schedule& schedule) const;

  // `choice` with one knob moved by `by` sizes, clamped to its range.
  [[nodiscard]] Choice turned(Choice choice, size_t knob, int by) const;
  [[nodiscard]] size_t knob_of(const ir::Axis& axis) const;
  [[nodiscard]] bool has_hints() const;
  [[nodiscard]] const Backend& backend() const { return *target_.backend; }
  // Whether the first Store's loops may be nested in another order.
  [[nodiscard]] bool can_reorder() const;

  const Group& group;
  WorkLimit work_limit;
  std::vector<Knob> knobs;
  std::vector<int> grid;  // the positions of the first Store's axes that can be parallel
  std::vector<const ir::Op*> contractions;
  std::vector<const ir::Op*> reductions;  // those that can be split

 private:
  [[nodiscard]] std::optional<int64_t> hint_for(int axis_class) const;
  [[nodiscard]] int grid_id(size_t position) const;

  const ir::Function& function_;
  const Target& target_;
  GroupFacts facts_;
};

}  // namespace tilewright::passes
