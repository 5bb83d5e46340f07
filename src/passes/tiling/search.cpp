#include "passes/tiling/search.h"

#include <utility>

#include "support/support.h"

namespace tilewright::passes {

double Search::score(const Choice& choice) {
  const auto [entry, is_new] = scores_.try_emplace(choice, kImpossible);
  if (!is_new) return entry->second;
  const auto trial = space_.build(space_.schedule(choice));
  if (trial.ops.empty()) {
    ++obstacles_[trial.obstacle];
    return kImpossible;
  }
  Cycles cycles = model_.price(trial.ops, trial.next_id);
  cycles.excess = space_.work_limit.excess(trial.ops);
  entry->second = model_.rank(cycles);
  if (entry->second < best_score_)
    std::tie(best_, best_cycles_, best_score_) = std::tuple(choice, cycles, entry->second);
  return entry->second;
}

Plan Search::plan() const {
  if (has_found()) return {space_.schedule(best_), best_cycles_};
  const auto commonest =
      std::ranges::max_element(obstacles_, {}, [](const auto& entry) { return entry.second; });
  return {.obstacle = commonest == obstacles_.end() ? "" : commonest->first};
}

// Moves to `candidate` if it is better by more than the model's margin of error.
bool Search::improve(Choice& current, const Choice& candidate) {
  if (!(score(candidate) < 0.999 * score(current))) return false;
  current = candidate;
  return true;
}

// Samples a knob's sizes, starting from `from`, and takes the best. The cost along one knob has several local
// minima.
bool Search::scan(Choice& current, Choice from, size_t knob) {
  const int stride = space_.backend().traits.search_stride;
  bool moved = improve(current, from);
  const int last = length(space_.knobs[knob].sizes) - 1;
  for (int size = 0; size < last + stride; size += size == 0 ? std::min(stride, 2) : stride) {
    from.sizes[knob] = std::min(size, last);
    moved |= improve(current, from);
  }
  return moved;
}

bool Search::try_forms(Choice& current) {
  bool moved = false;
  for (size_t c = 0; c < current.forms.size(); ++c) {
    for (int form = 0; form < length(space_.backend().forms()); ++form) {
      if (!space_.backend().forms()[form]->takes(*space_.contractions[c])) continue;
      Choice other = current;
      other.forms[c] = form;
      // With one contraction, each form gets its own descent, so change it here only if the current one is
      // impossible.
      if (current.forms.size() > 1 || score(current) == kImpossible) moved |= improve(current, other);
    }
  }
  return moved;
}

bool Search::try_splitting(Choice& current) {
  bool moved = false;
  for (int split = -1; split < length(space_.reductions); ++split) {
    if (split == current.split) continue;
    Choice other = current;
    other.split = split;
    // A split pays only with enough blocks, so try other block sizes with it.
    const bool may_pay = split >= 0 && score(other) <= 1.1 * score(current);
    moved |= may_pay ? scan(current, other, space_.knob_of(*looped_axes(*space_.reductions[split])[0]))
                     : improve(current, other);
  }
  for (const int tasks : {2, 4, 8}) {
    Choice other = current;
    other.tasks_per_worker = tasks;
    if (current.split >= 0) moved |= improve(current, other);
  }
  return moved;
}

void Search::descend(Choice current, bool keep_forms) {
  constexpr int kRounds = 4;
  // A form may suit only smaller tiles, such as those whose rows have one scale.
  for (size_t k = 0; k < current.sizes.size() && current.forms.size() == 1 && score(current) == kImpossible;
       ++k) {
    if (space_.knobs[k].stored) improve(current, space_.turned(current, k, -4));
  }
  bool moved = true;
  for (int round = 0; round < kRounds && moved; ++round) {
    moved = false;
    for (size_t a = 0; a < current.parallel.size(); ++a) {
      Choice other = current;
      other.parallel[a] = !other.parallel[a];
      moved |= improve(current, other);
    }
    if (!keep_forms) moved |= try_forms(current);
    moved |= try_splitting(current);
    for (size_t k = current.sizes.size(); k-- > 0;) moved |= scan(current, current, k);
    if (score(current) > 4 * best_score_ && round > 0) return;
  }
}

void Search::refine() {
  constexpr int kRounds = 8;
  constexpr size_t kMostTraded = 5;
  Choice current = best_;
  const size_t knobs = current.sizes.size();
  bool moved = has_found();
  for (int round = 0; round < kRounds && moved; ++round) {
    moved = false;
    for (size_t k = 0; k < knobs; ++k) {
      for (const int by : {2, -2, 1, -1}) moved |= improve(current, space_.turned(current, k, by));
      // Raise one block size while lowering another.
      for (size_t other = 0; other < knobs && knobs <= kMostTraded; ++other) {
        if (other != k) moved |= improve(current, space_.turned(space_.turned(current, k, 2), other, -2));
      }
    }
  }
}

// The typical sizes may all be too small to use several cores. If the best plan is then one task at any size,
// this replaces it by one whose task count grows with a run-time size, provided that costs little.
void Search::spread() {
  constexpr double kTolerance = 1.15;
  const Choice serial = best_;
  if (!has_found() || !space_.backend().traits.spreads_tasks || serial.split >= 0) return;
  const auto largest = [&](const ir::Axis& axis) { return space_.turned(serial, space_.knob_of(axis), 64); };
  std::vector<Choice> candidates;
  for (size_t a = 0; a < serial.parallel.size(); ++a) {
    const ir::Axis& axis = space_.group.stores[0]->axes[space_.grid[a]];
    const size_t knob = space_.knob_of(axis);
    if (serial.parallel[a] &&
        !ir::provably_at_most(axis.extent, space_.knobs[knob].sizes[serial.sizes[knob]]))
      return;
    if (axis.extent.constant()) continue;
    for (const Choice& sized : {serial, largest(axis)}) candidates.emplace_back(sized).parallel[a] = true;
  }
  for (int split = 0; split < length(space_.reductions); ++split) {
    const ir::Axis& axis = *looped_axes(*space_.reductions[split])[0];
    if (axis.extent.constant()) continue;
    for (const Choice& sized : {serial, largest(axis)}) candidates.emplace_back(sized).split = split;
  }
  const double allowed = kTolerance * std::exchange(best_score_, kImpossible);
  const Cycles cycles = best_cycles_;
  scores_.clear();
  for (const Choice& candidate : candidates) score(candidate);
  if (!(best_score_ <= allowed)) best_ = serial;
  // Report the earlier cost, so that this small difference does not change what is fused.
  std::tie(best_cycles_, best_score_) = std::pair(cycles, model_.rank(cycles));
}

namespace {

Plan search_in(const ScheduleSpace& space, const CostModel& model, std::span<const Schedule> starts,
               bool afresh) {
  Search search(space, model);
  for (const Schedule& start : starts) search.descend(space.adopt(start));
  if (afresh || !search.has_found()) {
    for (const Choice& start : space.backend().starts(space)) search.descend(start);
  }
  search.refine();
  search.spread();
  return search.plan();
}

}  // namespace

Plan search_schedule(const ir::Function& function, const Group& group, const CostModel& model,
                     const Target& target, std::span<const Schedule> starts, bool afresh) {
  const ScheduleSpace hinted(function, group, target, true);
  Plan plan = search_in(hinted, model, starts, afresh);
  if (plan.is_possible() || !hinted.has_hints()) return plan;
  return search_in(ScheduleSpace(function, group, target, false), model, starts,
                   afresh);  // the hints gave no possible schedule
}

}  // namespace tilewright::passes
