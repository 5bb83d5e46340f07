#pragma once

#include "passes/tiling/cost.h"
#include "passes/tiling/space.h"

namespace tilewright::passes {

inline constexpr double kImpossible = std::numeric_limits<double>::infinity();

struct Plan {
  Schedule schedule;
  Cycles cycles{{kImpossible, kImpossible, kImpossible}};
  std::string_view obstacle;  // if it is impossible, the commonest reason

  [[nodiscard]] bool is_possible() const { return cycles.cases[0] < kImpossible; }
};

// A local search under the cost model. It keeps the best of all that it has scored.
class Search {
 public:
  Search(const ScheduleSpace& space, const CostModel& model) : space_(space), model_(model) {}

  double score(const Choice& choice);
  // Long strides from `current`, with changes of form unless `keep_forms`.
  void descend(Choice current, bool keep_forms = false);
  // Small steps from the best so far.
  void refine();
  // The last step: keeps large calls from running on one core.
  void spread();

  [[nodiscard]] bool has_found() const { return best_score_ < kImpossible; }
  [[nodiscard]] const Choice& best() const { return best_; }
  [[nodiscard]] Plan plan() const;

 private:
  bool improve(Choice& current, const Choice& candidate);
  bool scan(Choice& current, Choice from, size_t knob);
  bool try_forms(Choice& current);
  bool try_splitting(Choice& current);

  const ScheduleSpace& space_;
  const CostModel& model_;
  std::map<Choice, double> scores_;
  std::map<std::string_view, int> obstacles_;  // how often each was met
  Choice best_;
  Cycles best_cycles_;
  double best_score_ = kImpossible;
};

// The best schedule that a local search finds. It starts from each of `starts`, which may be schedules of
// smaller groups, and from scratch as well if `afresh`.
Plan search_schedule(const ir::Function& function, const Group& group, const CostModel& model,
                     const Target& target, std::span<const Schedule> starts, bool afresh);

}  // namespace tilewright::passes
