#include "passes/tile_and_fuse.h"

#include <cmath>

#include "ir/effects.h"
#include "ir/support.h"
#include "passes/tiling/search.h"
#include "passes/tiling/tiler.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// Bounds the search, and the size of a generated function.
constexpr size_t kMostStages = 24;
// How much worse fusing may score and still be chosen. A little, because it lets the stage's own producers
// fuse too; much more if the alternative is workspace that grows with, say, queries times keys.
constexpr double kTolerance = 1.03;
constexpr double kToleranceForHuge = 2;

// A group in the making. Operations are known by their positions in the function.
struct Candidate {
  std::vector<int> roots;  // Stores, and stages that are written to workspace; ascending
  std::vector<int> fused;
  Plan plan;

  // The whole group runs where its last root stood.
  [[nodiscard]] int time() const { return roots.back(); }
};

// What the regions of a function have in common.
struct Context {
  Function& function;
  const Target& target;
  CostModel model;
  std::map<Value, Value> homes;  // the workspace that each tensor would take, if anything reads it
};

// A guess at the work in a region of Tile IR, without the symbols that it defines.
Index guess_cycles(const Region& region) {
  constexpr int64_t kUnknown = 100000;
  int64_t cycles = 0;
  for (const Op& op : region.ops) {
    if (const auto* launch = op.as<Launch>()) {
      cycles += launch->cycles.constant().value_or(kUnknown);
    } else if (!op.regions.empty()) {
      cycles += kUnknown;
    }
  }
  return cycles;
}

// One region. Greedy, from the last stage to the first: when a stage is reached, all its readers are in
// groups, and it joins them if the cost model likes that better than a trip through memory.
class Fuser {
 public:
  Fuser(Context& context, const std::vector<Op>& ops)
      : function_(context.function),
        target_(context.target),
        model_(context.model),
        homes_(context.homes),
        ops_(ops) {
    for (const Op& op : ops_) {
      effects_.push_back(effects_of(op));
      spills_.push_back(op.is_primitive() ? spill(op) : std::vector<Op>{});
      if (!op.is_primitive()) pinned_.insert(effects_.back().reads.begin(), effects_.back().reads.end());
    }
  }

  std::vector<Op> run() {
    for (int i = length(ops_) - 1; i >= 0; --i) {
      if (!ops_[i].is_primitive()) continue;
      Candidate own{.roots = {i}};
      own.plan = search_schedule(function_, group(own), model_, target_, {}, true);
      expect(std::isfinite(own.plan.score), "no schedule for a lone ", name(ops_[i].kind));
      if (ops_[i].is<Store>() || intersect(written(i), pinned_) || !try_to_fuse(i, own.plan))
        groups_.push_back(std::move(own));
    }
    std::vector<Op> lowered;
    for (int i = 0; i < length(ops_); ++i) {
      if (!ops_[i].is_primitive()) lowered.push_back(ops_[i]);
      const auto due = std::ranges::find(groups_, i, &Candidate::time);
      if (due != groups_.end()) lower(*due, lowered);
    }
    return lowered;
  }

 private:
  // The Stores that would put a stage's results in workspace.
  std::vector<Op> spill(const Op& stage) {
    std::vector<Op> stores;
    for (const Value& result : stage.results) {
      if (!homes_.contains(result)) continue;
      Op& store = stores.emplace_back(Op{.location = stage.location, .label = stage.label});
      if (stage.is<Map>()) {
        store.axes = stage.axes;
        store.operands = stage.operands;
      } else {
        const std::vector<Index> vars = stage.result_vars();
        for (size_t d = 0; d < result->shape.size(); ++d)
          store.axes.push_back(function_.new_axis(as_symbol(vars[d])->name, result->shape[d]));
        store.operands = {read({result, store.result_vars()})};
      }
      store.kind = Store{{homes_.at(result), store.result_vars()}};
    }
    return stores;
  }

  [[nodiscard]] Group group(const Candidate& candidate) const {
    Group result{.homes = &homes_};
    for (const int root : candidate.roots) {
      if (ops_[root].is<Store>()) result.stores.push_back(&ops_[root]);
      for (const Op& store : spills_[root]) result.stores.push_back(&store);
      if (!ops_[root].is<Store>() && !ops_[root].is<Map>()) result.stages.push_back(&ops_[root]);
    }
    for (const int stage : candidate.fused) result.stages.push_back(&ops_[stage]);
    return result;
  }

  static std::vector<int> members(const Candidate& candidate) {
    std::vector<int> all = candidate.roots;
    all.insert(all.end(), candidate.fused.begin(), candidate.fused.end());
    return all;
  }

  [[nodiscard]] Values written(int position) const {
    Values all = effects_[position].writes;
    if (ops_[position].is_primitive())
      all.insert(ops_[position].results.begin(), ops_[position].results.end());
    return all;
  }

  // Whether running everything at the group's time keeps the meaning: nothing that a member reads is
  // overwritten by then, and nothing before then needs what a root writes or could cut it off.
  [[nodiscard]] bool keeps_order(const Candidate& candidate) const {
    for (const int member : members(candidate)) {
      const Values writes = contains(candidate.roots, member) ? written(member) : Values{};
      for (int later = member + 1; later <= candidate.time(); ++later) {
        const Effects& next = effects_[later];
        if (intersect(next.writes, effects_[member].reads)) return false;
        if (!writes.empty() &&
            (is_control(ops_[later]) || intersect(writes, next.writes) || intersect(writes, next.reads)))
          return false;
      }
    }
    return true;
  }

  // The groups at `chosen` as one, with `stage` in it. Its score is infinite if that cannot be.
  [[nodiscard]] Candidate combine(std::span<const size_t> chosen, int stage, const Plan& alone) const {
    Candidate result{.fused = {stage}, .plan = {{}, std::numeric_limits<double>::infinity()}};
    Schedule start = alone.schedule;
    for (const size_t g : chosen) {
      const Candidate& part = groups_[g];
      result.roots.insert(result.roots.end(), part.roots.begin(), part.roots.end());
      std::ranges::copy_if(part.fused, std::back_inserter(result.fused),
                           [&](int s) { return !contains(result.fused, s); });
      const Schedule& known = part.plan.schedule;
      for (const auto& [axis, size] : known.blocks) start.blocks[axis] = size;
      start.parallel.insert(known.parallel.begin(), known.parallel.end());
      start.forms.insert(known.forms.begin(), known.forms.end());
      if (known.split != nullptr) start.split = known.split;
    }
    std::ranges::sort(result.roots);
    if (members(result).size() <= kMostStages && keeps_order(result)) {
      const bool afresh = ops_[stage].is<Contract>() || chosen.size() > 1;
      result.plan = search_schedule(function_, group(result), model_, target_, std::array{start}, afresh);
    }
    return result;
  }

  bool try_to_fuse(int stage, const Plan& alone) {
    std::vector<size_t> readers;
    double apart = alone.score;
    for (size_t g = 0; g < groups_.size(); ++g) {
      const auto reads_stage = [&](int member) { return intersect(written(stage), effects_[member].reads); };
      if (std::ranges::none_of(members(groups_[g]), reads_stage)) continue;
      readers.push_back(g);
      apart += groups_[g].plan.score;
    }
    if (readers.empty() || readers.size() > kMostStages) return false;

    // Either every reader computes the stage for itself, or the readers become one group that does it once.
    std::vector<Candidate> best;
    double least = 0;
    for (const size_t& g : readers) least += best.emplace_back(combine({&g, 1}, stage, alone)).plan.score;
    if (readers.size() > 1) {
      Candidate merged = combine(readers, stage, alone);
      if (merged.plan.score <= least) {
        least = merged.plan.score;
        best = {std::move(merged)};
      }
    }
    const bool is_huge = model_.outgrows_arguments(*ops_[stage].results[0]);
    if (least > apart * (is_huge ? kToleranceForHuge : kTolerance)) return false;
    for (auto g = readers.rbegin(); g != readers.rend(); ++g)
      groups_.erase(groups_.begin() + static_cast<ptrdiff_t>(*g));
    std::ranges::move(best, std::back_inserter(groups_));
    return true;
  }

  void lower(const Candidate& candidate, std::vector<Op>& out) {
    for (const int root : candidate.roots) {
      for (const Op& store : spills_[root])
        out.push_back({.kind = Alloc{}, .results = {store.as<Store>()->target.value}});
    }
    const Group chosen = group(candidate);
    auto ops = tile_group(function_, chosen, AxisClasses(chosen), candidate.plan.schedule, target_);
    if (!ops) internal_error("a chosen schedule cannot be built");
    Index& cycles = std::get<Launch>(ops->back().kind).cycles;
    for (const int member : members(candidate)) cycles = cycles + rough_cycles(ops_[member], target_);
    std::ranges::move(*ops, std::back_inserter(out));
  }

  Function& function_;
  const Target& target_;
  const CostModel& model_;
  const std::map<Value, Value>& homes_;
  const std::vector<Op>& ops_;
  std::vector<Effects> effects_;
  std::vector<std::vector<Op>> spills_;
  Values pinned_;  // what is read outside any group of this region, and so must be in memory
  std::vector<Candidate> groups_;
};

void lower_region(Context& context, Region& region) {
  region.ops = Fuser(context, region.ops).run();
  Substitution from_memory;
  from_memory.on_lookup = [&](const Atom& atom) {
    const Value& array = atom.array->space == Space::Buffer ? atom.array : context.homes.at(atom.array);
    return lookup({array, atom.operands}, atom.bounds, atom.optional);
  };
  for (Op& op : region.ops) {
    if (auto* let = std::get_if<Let>(&op.kind)) let->value = from_memory(let->value);
    if (!is_control(op)) continue;
    for (Region& inner : op.regions) lower_region(context, inner);
    if (op.is<Loop>() && op.as<Loop>()->parallel) {
      op.kind = Launch{.cycles = op.axes[0].extent * guess_cycles(op.regions[0]), .nests = true};
    }
  }
}

}  // namespace

void tile_and_fuse(Function& function, const Target& target) {
  function.workers = function.new_symbol("workers", {.low = 1});
  Values needed;
  walk(function.body, [&](const Op& op) {
    for (const Value& value : op.is<Validate>() ? op.results : std::vector<Value>{}) needed.insert(value);
    for (const Value& value : arrays_read(op)) needed.insert(value);
  });
  std::map<Value, Value> homes;
  for (const Value& value : needed) {
    if (value->space == Space::Tensor)
      homes[value] = function.new_buffer(value->name, value->dtype, value->shape);
  }
  Context context{function, target, CostModel(function, target), std::move(homes)};
  lower_region(context, function.body);
}

}  // namespace tilewright::passes
