// Searches each distinct group once. A search runs on a copy of the group that has only what went into its
// key, so remembering the result changes no plan.
#pragma once

#include <unordered_map>

#include "passes/tiling/versions.h"
#include "support/memo.h"

namespace tilewright::passes {

class Planner {
 public:
  // `earlier` may be null.
  Planner(const ir::Function& function, Memo* earlier) : function_(function), earlier_(earlier) {}

  // As search_plans and find_crossover.
  Plans search(const Group& group, const CostModel& model, const Plans* start, bool afresh);
  Crossover crossover(const Group& group, const CostModel& model, const Plans& plans);

 private:
  const std::string& recall(const Hash& key, const std::function<std::string()>& work_out);

  const ir::Function& function_;
  Memo* earlier_;
  std::unordered_map<std::string, std::string> known_;
};

}  // namespace tilewright::passes
