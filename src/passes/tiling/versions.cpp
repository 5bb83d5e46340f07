#include "passes/tiling/versions.h"

#include "ir/support.h"
#include "passes/tiling/tiler.h"

namespace tilewright::passes {

using namespace ir;

std::vector<Version> choose_versions(const Function& function, const Group& group, const Plan& plan,
                                     const CostModel& model, const Target& target) {
  // A second version doubles the time to compile.
  constexpr double kWorthwhile = 1.15;
  constexpr int64_t kMostFew = 256;
  const std::optional<Index> batch = batch_size(*group.stores[0]);
  if (!batch || as_symbol(*batch) == nullptr || plan.schedule.forms.empty()) return {{plan.schedule}};

  const AxisClasses classes(group);
  const auto tiled = [&](const Schedule& schedule) {
    Function trial{.workers = function.workers, .next_id = function.next_id};
    auto ops = tile_group(trial, group, classes, schedule, target);
    if (!ops) internal_error("a chosen schedule cannot be built");
    return std::pair(std::move(*ops), trial.next_id);
  };
  const auto best_for = [&](const CostModel& focused, bool& gains) {
    Plan own = search_schedule(function, group, focused, target, std::array{plan.schedule}, true);
    const auto [ops, next_id] = tiled(plan.schedule);
    gains = gains || focused.rank(focused.price(ops, next_id)) > kWorthwhile * focused.rank(own.cycles);
    return own.schedule;
  };
  bool gains = false;
  const Schedule few = best_for(model.only_batches(false), gains);
  const Schedule many = best_for(model.only_batches(true), gains);
  if (!gains) return {{plan.schedule}};

  const auto cycles_at = [&](const Schedule& schedule, int64_t size) {
    const auto [ops, next_id] = tiled(schedule);
    return model.price_at(ops, next_id, *batch, size);
  };
  int64_t most = 1;
  for (int64_t next = 2; next <= kMostFew && cycles_at(few, next) <= cycles_at(many, next); next += next / 2)
    most = next;
  const Index is_many = min(max(*batch - most, 0), 1);
  return {{few, 1 - is_many}, {many, is_many}};
}

}  // namespace tilewright::passes
