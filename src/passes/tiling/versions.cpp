#include "passes/tiling/versions.h"

#include "passes/tiling/tiler.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

std::optional<Index> row_count(const Group& group) {
  const std::optional<Index> batch = batch_size(*group.stores[0]);
  const auto multiplies = [](const Op* op) { return op->is<Contract>() || op->is<ExpContract>(); };
  return batch && as_symbol(*batch) != nullptr && std::ranges::any_of(group.stages, multiplies)
             ? batch
             : std::nullopt;
}

// A group under one schedule, ready to be priced.
struct Tiled {
  Tiled(const Function& function, const Group& group, const Schedule& schedule, const Target& target) {
    Function trial{.workers = function.workers, .next_id = function.next_id};
    auto built = tile_group(trial, group, AxisClasses(group), schedule, target);
    if (!built) internal_error("a chosen schedule cannot be built");
    ops = std::move(*built);
    next_id = trial.next_id;
  }

  [[nodiscard]] double rank(const CostModel& model) const { return model.rank(model.price(ops, next_id)); }

  std::vector<Op> ops;
  int next_id;
};

}  // namespace

Plans search_plans(const Function& function, const Group& group, const CostModel& model, const Target& target,
                   const Plans* start, bool afresh) {
  const auto search = [&](const CostModel& by, bool few) {
    std::vector<Schedule> starts;
    if (start != nullptr) starts.push_back(few ? start->few.value_or(start->many) : start->many);
    return search_schedule(function, group, by, target, starts, afresh);
  };
  if (!row_count(group)) {
    Plan only = search(model, false);
    return {.many = std::move(only.schedule), .cycles = only.cycles};
  }
  Plan many = search(model.only_batches(true), false);
  if (!many.is_possible()) return {};
  Plan few = search(model.only_batches(false), true);
  if (!few.is_possible()) return {};
  many.cycles.cases[kSingleRowCase] = few.cycles.cases[kSingleRowCase];
  many.cycles.excess = std::max(many.cycles.excess, few.cycles.excess);
  return {std::move(many.schedule), std::move(few.schedule), many.cycles};
}

std::vector<Version> choose_versions(const Function& function, const Group& group, const Plans& plans,
                                     const CostModel& model, const Target& target) {
  // A second version doubles the time to compile.
  constexpr double kWorthwhile = 1.1;
  constexpr int64_t kMostFew = 256;
  const std::optional<Index> rows = row_count(group);
  if (!rows || !plans.few) return {{plans.many}};

  const Tiled few(function, group, *plans.few, target);
  const Tiled many(function, group, plans.many, target);
  const CostModel small = model.only_batches(false);
  const CostModel large = model.only_batches(true);
  const double loss_of_many = many.rank(small) / few.rank(small);
  const double loss_of_few = few.rank(large) / many.rank(large);
  if (std::min(loss_of_many, loss_of_few) <= kWorthwhile)
    return {{loss_of_many <= loss_of_few ? plans.many : *plans.few}};

  const auto few_wins = [&](int64_t size) {
    return model.price_at(few.ops, few.next_id, *rows, size) <=
           model.price_at(many.ops, many.next_id, *rows, size);
  };
  int64_t most = 1;
  for (int64_t next = 2; next <= kMostFew && few_wins(next); next += next / 2) most = next;
  const Index is_many = min(max(*rows - most, 0), 1);
  Substitution known;
  if (target.device) known.set(*rows, min(*rows, most));  // there a grid may be as large as its bound
  return {{*plans.few, 1 - is_many, true, text(*rows, " <= ", most), known},
          {plans.many, is_many, false, text(*rows, " > ", most)}};
}

}  // namespace tilewright::passes
