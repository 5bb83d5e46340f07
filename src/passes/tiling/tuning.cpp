#include "passes/tiling/tuning.h"

#include <numeric>

#include "ir/print.h"
#include "passes/tiling/search.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// The model has not been seen to err by more than this factor, so slower choices are not worth timing.
constexpr double kHopeless = 2;

std::vector<Choice> local_optima(const ScheduleSpace& space, const CostModel& model, const Choice& present) {
  std::vector<Choice> starts{present};
  for (int form = 0; form < length(space.backend().forms()); ++form) {
    starts.push_back(space.adopt({}, form));
    for (size_t c = 0; c < present.forms.size(); ++c) starts.emplace_back(present).forms[c] = form;
  }
  std::vector<Choice> optima;
  for (const Choice& start : std::set(starts.begin(), starts.end())) {
    Search search(space, model);
    search.descend(start, true);
    search.refine();
    if (search.has_found()) optima.push_back(search.best());
  }
  return optima;
}

std::vector<Choice> steps(const ScheduleSpace& space, const Choice& present) {
  std::vector<Choice> all;
  for (size_t k = 0; k < present.sizes.size(); ++k) {
    for (const int by : {2, -2, 4, -4, 1, -1}) all.push_back(space.turned(present, k, by));
    for (size_t other = 0; other < present.sizes.size(); ++other)
      all.push_back(space.turned(space.turned(present, k, 2), other, -2));
  }
  for (size_t a = 0; a < present.parallel.size(); ++a) all.emplace_back(present).parallel[a].flip();
  for (int split = -1; split < length(space.reductions); ++split) all.emplace_back(present).split = split;
  for (const int tasks : {1, 2, 4, 8, 16}) {
    if (present.split >= 0) all.emplace_back(present).tasks_per_worker = tasks;
  }
  // One axis at a time goes innermost.
  std::vector<int> order = present.order;
  order.resize(space.group.stores[0]->axes.size());
  if (present.order.empty()) std::iota(order.begin(), order.end(), 0);
  for (int first = 0; space.can_reorder() && first + 1 < length(order); ++first) {
    std::vector<int>& other = all.emplace_back(present).order = order;
    std::rotate(other.begin() + first, other.begin() + first + 1, other.end());
    if (std::ranges::is_sorted(other)) other.clear();
  }
  return all;
}

}  // namespace

std::string signature(const Group& group) {
  std::vector<const Op*> ops = group.producers;
  ops.insert(ops.end(), group.stores.begin(), group.stores.end());
  return join(ops, " ", [](const Op* op) {
    const auto extent = [](const Axis& axis) { return axis.extent.constant() ? text(axis.extent) : "?"; };
    return text(name(op->kind), "(", join(op->axes, ",", extent), ")");
  });
}

std::optional<Schedule> tuned_schedule(const ScheduleSpace& space, const Setting& setting) {
  const std::optional<Choice> choice = space.choice(setting);
  return choice && !space.build(space.schedule(*choice)).ops.empty() ? std::optional(space.schedule(*choice))
                                                                     : std::nullopt;
}

std::vector<Proposal> propose(const ScheduleSpace& space, const CostModel& model, const Schedule& present) {
  const Choice here = space.adopt(present);
  // Many choices give the same Tile IR.
  std::set<std::string> seen;
  const auto price_if_new = [&](const Choice& choice) {
    const auto trial = space.build(space.schedule(choice));
    const bool is_new =
        !trial.ops.empty() && seen.insert(ir::print({.body = {.ops = trial.ops}}).text).second;
    return is_new ? model.rank(model.price(trial.ops, trial.next_id)) : kImpossible;
  };
  const double base = price_if_new(here);
  std::vector<Proposal> proposals;
  for (const bool distant : {true, false}) {
    for (const Choice& choice : distant ? local_optima(space, model, here) : steps(space, here)) {
      const double ratio = price_if_new(choice) / base;
      if (ratio < kHopeless)
        proposals.push_back({"", space.setting(choice), space.setting(here), ratio, distant});
    }
  }
  return proposals;
}

}  // namespace tilewright::passes
