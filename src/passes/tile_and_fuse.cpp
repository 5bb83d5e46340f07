#include "passes/tile_and_fuse.h"

#include <cmath>

#include "ir/support.h"
#include "passes/tiling/search.h"
#include "passes/tiling/tiler.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// Bounds the search, and the size of a generated function.
constexpr size_t kMostStages = 24;

// A group in the making. Operations are known by their positions in the function.
struct Candidate {
  std::vector<int> roots;  // Stores, and stages that are written to workspace; ascending
  std::vector<int> fused;
  Plan plan;

  // The whole group runs where its last root stood.
  [[nodiscard]] int time() const { return roots.back(); }
};

// Greedy, from the last stage to the first: when a stage is reached, all its readers are in groups, and it
// joins them if the cost model likes that better than a trip through memory.
class Fuser {
 public:
  Fuser(Function& function, const Target& target)
      : function_(function), target_(target), ops_(function.body.ops), spills_(ops_.size()) {
    for (const Op& op : ops_) std::ranges::copy(arrays_read(op), std::inserter(read_, read_.end()));
    for (size_t i = 0; i < ops_.size(); ++i) {
      if (ops_[i].is_primitive() && !ops_[i].is<Store>()) spills_[i] = spill(ops_[i]);
    }
  }

  std::vector<Op> run() {
    const CostModel model(function_, target_);
    for (int i = length(ops_) - 1; i >= 0; --i) {
      if (!ops_[i].is_primitive()) continue;
      Candidate own{.roots = {i}};
      own.plan = search_schedule(function_, group(own), model, target_, {}, true);
      expect(std::isfinite(own.plan.score), "no schedule for a lone ", name(ops_[i].kind));
      if (ops_[i].is<Store>() || !try_to_fuse(i, own.plan, model)) groups_.push_back(std::move(own));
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
      if (!read_.contains(result)) continue;
      const Value& home = homes_[result] = function_.new_buffer(result->name, result->dtype, result->shape);
      Op& store = stores.emplace_back(Op{.location = stage.location, .label = stage.label});
      if (stage.is<Map>()) {
        store.axes = stage.axes;
        store.operands = stage.operands;
      } else {
        const std::vector<Index> vars = stage.result_vars();
        for (size_t d = 0; d < vars.size(); ++d)
          store.axes.push_back(function_.new_axis(as_symbol(vars[d])->name, result->shape[d]));
        store.operands = {read({result, store.result_vars()})};
      }
      store.kind = Store{{home, store.result_vars()}};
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

  [[nodiscard]] std::vector<Value> written(int position) const {
    const Op& op = ops_[position];
    return op.is<Store>()      ? std::vector{op.as<Store>()->target.value}
           : op.is_primitive() ? op.results
                               : std::vector<Value>{};
  }

  static bool meet(const std::vector<Value>& a, const std::vector<Value>& b) {
    return std::ranges::find_first_of(a, b) != a.end();
  }

  // Whether running everything at the group's time keeps the meaning: nothing that a member reads is
  // overwritten by then, and nothing before then needs what a root writes.
  [[nodiscard]] bool keeps_order(const Candidate& candidate) const {
    for (const int member : members(candidate)) {
      const std::vector<Value> reads = arrays_read(ops_[member]);
      const std::vector<Value> writes =
          contains(candidate.roots, member) ? written(member) : std::vector<Value>{};
      for (int later = member + 1; later <= candidate.time(); ++later) {
        if (ops_[later].is<Store>() && (meet(written(later), reads) || meet(written(later), writes)))
          return false;
        if (!writes.empty() && meet(arrays_read(ops_[later]), writes)) return false;
      }
    }
    return true;
  }

  // The groups at `chosen` as one, with `stage` in it. Its score is infinite if that cannot be.
  [[nodiscard]] Candidate combine(std::span<const size_t> chosen, int stage, const Plan& alone,
                                  const CostModel& model) const {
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
      result.plan = search_schedule(function_, group(result), model, target_, std::array{start}, afresh);
    }
    return result;
  }

  bool try_to_fuse(int stage, const Plan& alone, const CostModel& model) {
    std::vector<size_t> readers;
    double apart = alone.score;
    for (size_t g = 0; g < groups_.size(); ++g) {
      const auto reads_stage = [&](int member) {
        return meet(arrays_read(ops_[member]), ops_[stage].results);
      };
      if (std::ranges::none_of(members(groups_[g]), reads_stage)) continue;
      readers.push_back(g);
      apart += groups_[g].plan.score;
    }
    if (readers.size() > kMostStages) return false;

    // Either every reader computes the stage for itself, or the readers become one group that does it once.
    std::vector<Candidate> best;
    double least = 0;
    for (const size_t& g : readers)
      least += best.emplace_back(combine({&g, 1}, stage, alone, model)).plan.score;
    if (readers.size() > 1) {
      Candidate merged = combine(readers, stage, alone, model);
      if (merged.plan.score <= least) {
        least = merged.plan.score;
        best = {std::move(merged)};
      }
    }
    if (least > apart) return false;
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
  const std::vector<Op>& ops_;
  std::set<Value> read_;
  std::map<Value, Value> homes_;
  std::vector<std::vector<Op>> spills_;
  std::vector<Candidate> groups_;
};

}  // namespace

void tile_and_fuse(Function& function, const Target& target) {
  function.workers = function.new_symbol("workers", {.low = 1});
  function.body.ops = Fuser(function, target).run();
}

}  // namespace tilewright::passes
