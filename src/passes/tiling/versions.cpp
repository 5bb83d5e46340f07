#include "passes/tiling/versions.h"

#include "passes/backend.h"
#include "passes/tiling/side_by_side.h"
#include "passes/tiling/tiler.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

std::optional<Index> row_count(const Group& group) {
  const std::optional<Index> batch = batch_size(*group.stores[0]);
  return batch && as_symbol(*batch) != nullptr ? batch : std::nullopt;
}

// Where a task orders one row, a few rows leave most cores idle unless the top-k is split.
bool may_need_versions(const Group& group, const Target& target) {
  return row_count(group) && std::ranges::any_of(group.producers, [&](const Op* op) {
           return op->is<Contract>() || op->is<ExpContract>() ||
                  (op->is<TopK>() && traits_of(target).orders_apart);
         });
}

// A group under one schedule, ready to be priced.
struct Tiled {
  Tiled(const Function& function, const Group& group, const Schedule& schedule, const Target& target) {
    Function trial{.workers = function.workers, .next_id = function.next_id};
    Tiling tiling = tile_group(trial, group, GroupFacts(group), schedule, target);
    expect(!tiling.ops.empty(), "a chosen schedule cannot be built: ", tiling.obstacle);
    ops = std::move(tiling.ops);
    next_id = trial.next_id;
  }

  [[nodiscard]] double rank(const CostModel& model) const { return model.rank(model.price(ops, next_id)); }

  std::vector<Op> ops;
  int next_id;
};

}  // namespace

Plans search_plans(const Function& function, const Group& group, const CostModel& model, const Plans* start,
                   bool afresh) {
  const auto search = [&](const CostModel& by, bool few) {
    std::vector<Schedule> starts;
    if (start != nullptr) starts.push_back(few ? start->few.value_or(start->many) : start->many);
    Group own = group;
    own.may_split = group.may_split && (few || !group.shares_grid);
    return search_schedule(function, own, by, model.target(), starts, afresh);
  };
  if (!may_need_versions(group, model.target())) {
    Plan only = search(model, false);
    return {.many = std::move(only.schedule), .cycles = only.cycles, .obstacle = std::string(only.obstacle)};
  }
  Plan many;
  Plan few;
  side_by_side([&] { many = search(model.only_batches(true), false); },
               [&] { few = search(model.only_batches(false), true); });
  if (!many.is_possible()) return {.obstacle = std::string(many.obstacle)};
  if (!few.is_possible()) return {.obstacle = std::string(few.obstacle)};
  many.cycles.cases[kSingleRowCase] = few.cycles.cases[kSingleRowCase];
  many.cycles.excess = std::max(many.cycles.excess, few.cycles.excess);
  return {std::move(many.schedule), std::move(few.schedule), many.cycles};
}

Crossover find_crossover(const Function& function, const Group& group, const Plans& plans,
                         const CostModel& model) {
  // A second version doubles the time to compile, unless both call the routine of one format.
  const bool shares_code = std::ranges::any_of(group.producers, [](const Op* op) { return decodes(*op); });
  const double worthwhile = shares_code ? 1.03 : 1.1;
  const std::optional<Index> rows = row_count(group);
  if (!rows || !plans.few) return kNeverFew;

  const Tiled few(function, group, *plans.few, model.target());
  const Tiled many(function, group, plans.many, model.target());
  const CostModel small = model.only_batches(false);
  const CostModel large = model.only_batches(true);
  const double loss_of_many = many.rank(small) / few.rank(small);
  const double loss_of_few = few.rank(large) / many.rank(large);
  if (std::min(loss_of_many, loss_of_few) <= worthwhile)
    return loss_of_many <= loss_of_few ? kNeverFew : kAlwaysFew;

  const auto few_wins = [&](int64_t size) {
    return model.price_at(few.ops, few.next_id, *rows, size) <=
           model.price_at(many.ops, many.next_id, *rows, size);
  };
  int64_t most = 1;
  for (const int64_t next : {2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256}) {
    if (!few_wins(next)) break;
    most = next;
  }
  return most;
}

std::vector<Version> make_versions(const Group& group, const Plans& plans, Crossover most_few) {
  const std::optional<Index> rows = row_count(group);
  if (!rows || !plans.few || most_few == kNeverFew) return {{plans.many}};
  if (most_few == kAlwaysFew) return {{*plans.few}};
  const Index is_many = min(max(*rows - most_few, 0), 1);
  Substitution known;
  known.set(*rows, min(*rows, most_few));
  return {{*plans.few, 1 - is_many, true, text(*rows, " <= ", most_few), known},
          {plans.many, is_many, false, text(*rows, " > ", most_few)}};
}

}  // namespace tilewright::passes
