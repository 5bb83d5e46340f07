#include "passes/tiling/bands.h"

#include "passes/tiling/tiler.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// A band's workspace aims at kBandBytes, unless so few rows would be more than kTolerance slower.
constexpr double kBandBytes = 32 << 20;
constexpr double kTolerance = 1.02;
constexpr double kMostSlower = 1.25;  // the limit if no number of rows meets kTolerance
// Beyond kBandBytes, this much workspace weighs as much as all of the time does.
constexpr double kDearBytes = 512 << 20;
constexpr std::array<int64_t, 13> kBandRows{96,   128,  192,  256,  384,  512, 768,
                                            1024, 1536, 2048, 3072, 4096, 6144};
// Workspace with fewer bytes in a row is not worth banding.
constexpr double kLeastRowBytes = 1024;
// A band's rows are chosen as if no buffer were reused, so a band of many groups would have few.
constexpr size_t kMostMembers = 24;
constexpr int kFarthestMember = 256;  // in steps

constexpr int kNoDimension = -1;

// How a group follows the rows of its Stores.
struct RowUse {
  std::map<const Op*, int> axes;  // of each Store
  // For each buffer, the dimension along which only the current row is accessed, or kNoDimension.
  std::map<Value, int> dimensions;
};

void note(std::map<Value, int>& dimensions, const Value& array, int dimension) {
  int& known = dimensions.try_emplace(array, dimension).first->second;
  if (known != dimension) known = kNoDimension;
}

// Row axes propagate from readers to producers, so readers must come first.
std::vector<const Op*> readers_first(const Group& group) {
  std::vector<const Op*> members = group.producers;
  std::ranges::sort(members, std::greater());  // they lie in one list, in the order of the program
  members.insert(members.begin(), group.stores.begin(), group.stores.end());
  return members;
}

// The axis of a producer that corresponds to this dimension of its results, if it can be tiled.
const Axis* axis_of(const Op& producer, int dimension) {
  if (dimension == kNoDimension || dimension >= producer.results.back()->rank()) return nullptr;
  const auto axis = std::ranges::find(producer.axes, producer.result_vars()[dimension], &Axis::var);
  return axis->role == Role::Free ? &*axis : nullptr;
}

// Nothing if bands would reorder a scatter, or repeat work that grows with the rows.
std::optional<RowUse> follow_rows(const Group& group, const Index& extent) {
  const Op& first = *group.stores[0];
  const auto leading = std::ranges::find(first.axes, extent, &Axis::extent);
  if (leading == first.axes.end()) return std::nullopt;
  const AxisClasses classes(group);
  RowUse use;
  std::map<Value, int> tiles;  // like `dimensions`, for tensors made within the group
  for (const Op* op : readers_first(group)) {
    const Axis* rows = nullptr;
    if (const auto* store = op->as<Store>()) {
      const int position = use.axes[op] = classes.partner(*leading, *op);
      if (position < 0 || (position > 0 && has_lookup(store->target))) return std::nullopt;
      rows = &op->axes[position];
    } else {
      std::map<Value, int> all;
      for (const Value& result : op->results) {
        if (tiles.contains(result)) note(all, nullptr, tiles[result]);
      }
      rows = all.empty() ? nullptr : axis_of(*op, all.begin()->second);
      if (rows == nullptr && std::ranges::count(op->axes, extent, &Axis::extent) > 0) return std::nullopt;
    }
    const std::vector<const Element*> operands = op->elements();
    for_each_access(*op, [&](const Element& element) {
      int dimension = kNoDimension;
      for (int d = 0; rows != nullptr && d < length(element.at); ++d) {
        if (element.at[d] == rows->var && element.value->shape[d] == extent) dimension = d;
      }
      if (element.value->space == Space::Buffer) return note(use.dimensions, element.value, dimension);
      const bool is_tile = contains(operands, &element) && group.producer(element.value) != nullptr;
      is_tile ? note(tiles, element.value, dimension)
              : note(use.dimensions, group.workspaces->at(element.value), dimension);
    });
  }
  return use;
}

class BandPlanner {
 public:
  BandPlanner(Function& function, std::span<const Step> steps, const CostModel& model)
      : function_(function), steps_(steps), model_(model), taken_(steps.size()) {
    for (const Step& step : steps) {
      const Facts& facts = facts_.emplace_back(study(step));
      for (const Value& buffer : facts.effects.reads) ++users_[buffer];
      for (const Value& buffer : facts.effects.writes)
        users_[buffer] += facts.effects.reads.contains(buffer) ? 0 : 1;
    }
  }

  std::vector<BandLoop> run() {
    std::vector<BandLoop> loops;
    for (int last = length(steps_) - 1; last >= 0; --last) {
      if (taken_[last] || steps_[last].op != nullptr) continue;
      for (const Axis& axis : steps_[last].group.stores[0]->axes) {
        if (provably_at_most(axis.extent, 2 * kBandRows[0])) continue;
        BandLoop loop = gather(last, axis.extent);
        if (choose_rows(loop)) {
          for (const int step : loop.steps) taken_[step] = true;
          loops.push_back(std::move(loop));
        }
        break;  // the first long axis is that of the tokens
      }
    }
    return loops;
  }

 private:
  struct Facts {
    Effects effects;               // on memory
    Values workspaces;             // the buffers of the tensors that it writes
    bool can_fail = false;         // or leave a loop
    bool writes_argument = false;  // such a write stays visible after a failure
  };

  [[nodiscard]] Facts study(const Step& step) const {
    Facts facts;
    const auto add = [&](const Op& op) {
      facts.can_fail = facts.can_fail || op.is<Check>() || op.is<Validate>() || op.is<Break>();
      for (const Value& array : arrays_read(op)) {
        const auto workspace = step.group.workspaces->find(array);
        facts.effects.reads.insert(workspace == step.group.workspaces->end() ? array : workspace->second);
      }
      if (const auto* store = op.as<Store>()) facts.effects.writes.insert(store->target.value);
    };
    if (step.op != nullptr) {
      add(*step.op);
      for (const Region& region : step.op->regions) walk(region, add);
    }
    for (const Op* op : step.group.members()) add(*op);
    for (const Value& buffer : step.op == nullptr ? facts.effects.writes : Values{}) {
      facts.writes_argument = facts.writes_argument || contains(function_.arguments, buffer);
      if (contains(step.workspaces, buffer)) facts.workspaces.insert(buffer);
    }
    return facts;
  }

  static bool conflict(const Effects& a, const Effects& b) {
    return intersect(a.writes, b.reads) || intersect(a.writes, b.writes) || intersect(a.reads, b.writes);
  }

  static void merge(Facts& all, const Facts& more) {
    all.effects.reads.insert(more.effects.reads.begin(), more.effects.reads.end());
    all.effects.writes.insert(more.effects.writes.begin(), more.effects.writes.end());
    all.workspaces.insert(more.workspaces.begin(), more.workspaces.end());
    all.can_fail = all.can_fail || more.can_fail;
    all.writes_argument = all.writes_argument || more.writes_argument;
  }

  // A failure must come after the same writes to arguments as before.
  static bool reorders_failure(const Facts& a, const Facts& b) {
    return (a.can_fail && b.writes_argument) || (a.writes_argument && b.can_fail);
  }

  // Collects the groups that feed `last` row by row, and can be delayed until it runs.
  [[nodiscard]] BandLoop gather(int last, const Index& extent) const {
    BandLoop loop{.extent = extent};
    std::map<Value, int> dimensions;
    std::map<Value, int> users;
    Facts inside;
    Facts passed;
    const auto joins = [&](int step) {
      const Facts& facts = facts_[step];
      if (steps_[step].op != nullptr || (step != last && !intersect(facts.workspaces, inside.effects.reads)))
        return false;
      if (conflict(facts.effects, passed.effects) || reorders_failure(facts, passed) ||
          reorders_failure(facts, inside) || reorders_failure(facts, facts) ||
          (facts.can_fail && passed.can_fail))
        return false;
      const std::optional<RowUse> use = follow_rows(steps_[step].group, extent);
      if (!use) return false;
      for (const auto& [buffer, dimension] : use->dimensions) {
        const bool is_written =
            facts.effects.writes.contains(buffer) || inside.effects.writes.contains(buffer);
        const auto other = dimensions.find(buffer);
        if (is_written && other != dimensions.end() &&
            (dimension == kNoDimension || dimension != other->second))
          return false;
      }
      for (const auto& [buffer, dimension] : use->dimensions) {
        note(dimensions, buffer, dimension);
        ++users[buffer];
      }
      loop.band.axes.insert(use->axes.begin(), use->axes.end());
      return true;
    };
    for (int step = last; step >= std::max(last - kFarthestMember, 0) && loop.steps.size() < kMostMembers;
         --step) {
      if (taken_[step]) continue;  // it has already moved into a later loop
      if (joins(step)) {
        loop.steps.insert(loop.steps.begin(), step);
        merge(inside, facts_[step]);
      } else if (step == last) {
        break;
      } else {
        merge(passed, facts_[step]);
      }
    }
    for (const Value& workspace : inside.workspaces) {
      if (dimensions.at(workspace) != kNoDimension && users[workspace] >= users_.at(workspace))
        loop.band.buffers[workspace] = dimensions.at(workspace);
    }
    return loop;
  }

  // The cycles of a large call, or nothing if some version cannot be built.
  [[nodiscard]] std::optional<double> price(const BandLoop& loop, const Band* band,
                                            bool every_version) const {
    double cycles = 0;
    for (const int step : loop.steps) {
      Group group = steps_[step].group;
      group.band = band;
      for (const Version& version : steps_[step].versions) {
        if (version.is_few && !every_version) continue;
        Function trial{.workers = function_.workers, .next_id = function_.next_id};
        const Tiling tiling = tile_group(trial, group, GroupFacts(group), version.schedule, model_.target());
        if (tiling.ops.empty()) return std::nullopt;
        if (!every_version) cycles += model_.price(tiling.ops, trial.next_id).cases[0];
      }
    }
    return cycles;
  }

  bool choose_rows(BandLoop& loop) {
    double row_bytes = 0;
    for (const auto& [buffer, dimension] : loop.band.buffers) {
      double bytes = item_size(buffer->dtype);
      for (int d = 0; d < buffer->rank(); ++d)
        bytes *= d == dimension ? 1 : static_cast<double>(model_.typical(buffer->shape[d]));
      row_bytes += bytes;
    }
    const auto all_rows = static_cast<double>(std::max<int64_t>(model_.typical(loop.extent), 1));
    if (row_bytes < kLeastRowBytes || (loop.extent.constant() && all_rows * row_bytes <= kBandBytes))
      return false;

    Band& band = loop.band;
    band.first = function_.new_symbol("first_row", kNonNegative);
    const double whole = price(loop, nullptr, false).value_or(0);
    const auto burden = [&](double rows) {
      return std::max(rows * row_bytes - kBandBytes, 0.0) / kDearBytes;
    };
    double least = kMostSlower + burden(all_rows);
    int64_t best = 0;
    for (size_t i = 0; i < kBandRows.size() && least > kTolerance; ++i) {
      if (i + 1 < kBandRows.size() && static_cast<double>(kBandRows[i + 1]) * row_bytes <= kBandBytes)
        continue;
      band.count = band.rows = kBandRows[i];
      if (provably_at_most(loop.extent, 2 * band.rows - 1)) break;
      const double slower =
          price(loop, &band, false).value_or(kImpossible) * all_rows / static_cast<double>(band.rows) / whole;
      const double worse = slower + burden(static_cast<double>(band.rows));
      if (worse < least) std::tie(least, best) = std::pair(worse, band.rows);
    }
    // With a static size that is not much above the largest band, banding saves too little to accept a
    // slowdown.
    if (best == 0 || (loop.extent.constant() && least > kTolerance + burden(all_rows) &&
                      all_rows < 2.0 * kBandRows.back()))
      return false;
    band.count = band.rows = best;
    if (!loop.extent.constant() || offset(loop.extent) % best != 0)
      band.count = function_.new_symbol("rows", {0, best});
    return price(loop, &band, true).has_value();
  }

  Function& function_;
  std::span<const Step> steps_;
  const CostModel& model_;
  std::vector<Facts> facts_;
  std::map<Value, int> users_;  // how many steps touch each buffer
  std::vector<bool> taken_;
};

}  // namespace

std::vector<BandLoop> plan_bands(Function& function, std::span<const Step> steps, const CostModel& model) {
  return BandPlanner(function, steps, model).run();
}

Op open_band(Function& function, const BandLoop& loop) {
  const Band& band = loop.band;
  for (const auto& [buffer, dimension] : band.buffers) {
    const auto unit = std::ranges::find(buffer->strides, Index(1));
    buffer->shape[dimension] = min(loop.extent, band.rows);
    buffer->strides = dense_strides(buffer->shape, static_cast<int>(unit - buffer->strides.begin()));
  }
  const Axis number = function.new_axis("band", max(ceil_div(loop.extent, band.rows), 1));
  Op op{.kind = Loop{.banded = true}, .axes = {number}, .regions = {{}}};
  std::vector<Op>& body = op.regions[0].ops;
  body.push_back({.kind = Let{band.first, number.var * band.rows}});
  if (!band.count.constant())
    body.push_back({.kind = Let{band.count, min(loop.extent - band.first, band.rows)}});
  return op;
}

}  // namespace tilewright::passes
