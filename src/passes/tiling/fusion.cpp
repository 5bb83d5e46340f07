#include "passes/tiling/fusion.h"

#include <iomanip>

#include "passes/tiling/widening.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

// Bounds the search, and the size of a generated function.
constexpr size_t kLargestGroup = 24;
// Each product adds block sizes and forms to try, and makes each trial dearer.
constexpr int kMostProducts = 12;
// A group with more products is searched only from the schedules of its parts. Starting from scratch as well
// takes five times as long, and rarely finds a better one.
constexpr int kMostProductsAfresh = 3;
// The estimated slowdown up to which fusing is still chosen, if the alternative is workspace that grows with,
// say, queries times keys.
constexpr double kToleranceForHuge = 3;
// A fusion that is estimated to be at most this much slower is explored for this many more producers.
constexpr double kNearMiss = 2.5;
constexpr int kPatience = 8;

std::vector<Op> spill(Function& function, const Op& producer, const std::map<Value, Value>& workspaces) {
  std::vector<Op> stores;
  for (const Value& result : producer.results) {
    if (!workspaces.contains(result)) continue;
    Op& store = stores.emplace_back(Op{.location = producer.location, .label = producer.label});
    if (producer.is<Map>()) {
      store.axes = producer.axes;
      store.operands = producer.operands;
    } else {
      const std::vector<Index> vars = producer.result_vars();
      for (int d = 0; d < result->rank(); ++d)
        store.axes.push_back(function.new_axis(as_symbol(vars[d])->name, result->shape[d]));
      store.operands = {read({result, store.result_vars()})};
    }
    store.kind = Store{{workspaces.at(result), store.result_vars()}};
  }
  return stores;
}

// Fusing such a producer changes which forms of a product suit, and not fusing it widens a copy of the
// weights.
bool dequantises(const Op& producer) { return producer.is<Map>() && scaled_element(producer.operands[0]); }

bool is_product(const Op& op) { return op.is<Contract>() || op.is<ExpContract>(); }

// Whether `producer` computes the scores of an online softmax, whose purpose is to avoid storing them.
bool makes_scores(const Op& producer, const Op& reader) {
  return reader.is<ExpContract>() &&
         product(producer.results[0]->shape) ==
             product(reader.results[1]->shape) * reader.axes[reader.find(Role::Reduced)].extent;
}

bool reduces_a_product(const Op& producer, std::span<const Op> ops) {
  const std::vector<Value> read = arrays_read(producer);
  return producer.is<Reduce>() && std::ranges::any_of(ops, [&](const Op& op) {
           return op.is<Contract>() && contains(read, op.results[0]);
         });
}

void inherit(Schedule& start, const Schedule& known) {
  for (const auto& [axis, size] : known.blocks) start.blocks[axis] = size;
  start.parallel.insert(known.parallel.begin(), known.parallel.end());
  start.forms.insert(known.forms.begin(), known.forms.end());
  if (known.split != nullptr)
    std::tie(start.split, start.tasks_per_worker) = std::pair(known.split, known.tasks_per_worker);
}

}  // namespace

std::vector<int> Candidate::members() const {
  std::vector<int> all = roots;
  all.insert(all.end(), fused.begin(), fused.end());
  return all;
}

Fuser::Fuser(Function& function, const std::vector<Op>& ops, Group common, const CostModel& model,
             const Given& given, Planner& planner)
    : ops_(ops),
      common_(std::move(common)),
      model_(model),
      given_(given),
      planner_(planner),
      why_apart_(ops.size()) {
  std::map<Value, int> makers;
  for (const Op& op : ops_) {
    const int position = length(effects_);
    int& first_input = first_inputs_.emplace_back(position);
    for (const Value& input : effects_.emplace_back(effects_of(op)).reads) {
      if (const auto maker = makers.find(input); maker != makers.end())
        first_input = std::min(first_input, maker->second);
    }
    for (const Value& result : op.results) {
      if (op.is_primitive()) makers[result] = position;
    }
    spills_.push_back(op.is_primitive() ? spill(function, op, *common_.workspaces) : std::vector<Op>{});
    // A reader may need only some of the indices, but all must be checked.
    if (op.is<Validate>()) pinned_.insert(op.results[0]);
    // A lookup reads memory.
    for_each_index(op, [&](const Index& index) {
      for_each_lookup(index, [&](const Atom& atom) { pinned_.insert(atom.array); });
    });
    if (!op.is_primitive()) pinned_.insert(effects_.back().reads.begin(), effects_.back().reads.end());
  }
}

Group Fuser::group(const Candidate& candidate) const {
  Group result = common_;
  for (const int root : candidate.roots) {
    if (ops_[root].is<Store>()) result.stores.push_back(&ops_[root]);
    for (const Op& store : spills_[root]) result.stores.push_back(&store);
    if (!ops_[root].is<Store>() && !ops_[root].is<Map>()) result.producers.push_back(&ops_[root]);
  }
  for (const int producer : candidate.fused) result.producers.push_back(&ops_[producer]);
  return result;
}

Values Fuser::written(int position) const {
  Values all = effects_[position].writes;
  if (ops_[position].is_primitive()) all.insert(ops_[position].results.begin(), ops_[position].results.end());
  return all;
}

// Whether all members can run at the group's position: nothing that a member reads is overwritten by then,
// and no earlier operation needs what a root writes or could stop it from running.
bool Fuser::keeps_order(const Candidate& candidate) const {
  for (const int member : candidate.members()) {
    const Values writes = contains(candidate.roots, member) ? written(member) : Values{};
    for (int later = member + 1; later <= candidate.time(); ++later) {
      const Effects& next = effects_[later];
      if (intersect(next.writes, effects_[member].reads)) return false;
      if (!writes.empty() && is_control(ops_[later])) return false;
      if (intersect(writes, next.writes) || intersect(writes, next.reads)) return false;
    }
  }
  return true;
}

// Merges `readers` into one group, and fuses the producer in `alone` into it. The plan is impossible if that
// is not legal.
const Candidate* Fuser::combine(const Groups& readers, const Candidate& alone) {
  Candidate result{.fused = alone.roots, .first_input = alone.first_input};
  Plans start{alone.plans.many, alone.plans.few.value_or(alone.plans.many)};
  for (const Candidate* part : readers) {
    result.roots.insert(result.roots.end(), part->roots.begin(), part->roots.end());
    result.fused.insert(result.fused.end(), part->fused.begin(), part->fused.end());
    result.first_input = std::min(result.first_input, part->first_input);
    inherit(start.many, part->plans.many);
    if (start.few) inherit(*start.few, part->plans.few.value_or(part->plans.many));
  }
  std::ranges::sort(result.roots);
  std::ranges::sort(result.fused);
  result.fused.erase(std::unique(result.fused.begin(), result.fused.end()), result.fused.end());

  const auto known =
      std::ranges::find_if(planned_, [&](const Candidate* other) { return other->same_as(result); });
  if (known != planned_.end()) return *known;
  const std::vector<int> members = result.members();
  const auto products = std::ranges::count_if(members, [&](int member) { return is_product(ops_[member]); });
  if (members.size() > kLargestGroup || products > kMostProducts) {
    result.plans.obstacle = "its reader's group is as large as a group may be";
  } else if (!keeps_order(result)) {
    result.plans.obstacle = "a write or a branch comes between it and its reader";
  } else {
    const Op& producer = ops_[alone.time()];
    const bool afresh = products <= kMostProductsAfresh &&
                        (is_product(producer) || dequantises(producer) || readers.size() > 1);
    result.plans = planner_.search(group(result), model_, &start, afresh);
  }
  return planned_.emplace_back(&candidates_.emplace_back(std::move(result)));
}

// The cycles of the groups in `own` that are not in `other`.
Cycles Fuser::own_cost(const Groups& own, const Groups& other) {
  Cycles total;
  for (const Candidate* group : own) {
    if (!contains(other, group)) total += group->plans.cycles;
  }
  return total;
}

// How many times slower `a` is than `b`, over the groups in which they differ. Excess growth that both have
// cancels.
double Fuser::ratio(const Groups& a, const Groups& b) const {
  Cycles first = own_cost(a, b);
  Cycles second = own_cost(b, a);
  const int shared = std::min(first.excess, second.excess);
  first.excess -= shared;
  second.excess -= shared;
  return model_.rank(first) / model_.rank(second);
}

bool Fuser::prefers(const Groups& fused, const Groups& apart, const Op& producer) const {
  if (!std::ranges::all_of(fused, [](const Candidate* group) { return group->plans.is_possible(); }))
    return false;
  const Array& result = *producer.results[0];
  const Traits& traits = traits_of(model_.target());
  if (traits.avoids_large_workspace && given_.is_outgrown_by(result) &&
      own_cost(fused, apart).excess <= own_cost(apart, fused).excess)
    return true;
  bool is_scores = false;
  bool orders = false;
  for (const Candidate* group : fused) {
    for (const int member : group->members()) {
      is_scores = is_scores || makes_scores(producer, ops_[member]);
      orders = orders || ops_[member].is<TopK>() || ops_[member].is<Sort>();
    }
  }
  // While the product is still apart, its result dwarfs all else, and the estimate cannot see what is lost.
  if (traits.orders_apart && orders && reduces_a_product(producer, ops_)) return false;
  const bool is_huge = is_scores || dequantises(producer) ||
                       (traits.avoids_large_workspace && model_.outgrows_arguments(result));
  return ratio(fused, apart) <= (is_huge ? kToleranceForHuge : traits.fusion_tolerance);
}

Fuser::Options Fuser::place(Groups groups, const Candidate& alone) {
  const Op& producer = ops_[alone.time()];
  const Values made = written(alone.time());
  const auto reads_nothing = [&](const Candidate* group) {
    return std::ranges::none_of(group->members(), [&](int m) { return intersect(made, effects_[m].reads); });
  };
  const auto first_reader = std::stable_partition(groups.begin(), groups.end(), reads_nothing);
  const Groups readers(first_reader, groups.end());
  groups.erase(first_reader, groups.end());
  const auto with = [&](const Groups& more) {
    Groups all = groups;
    all.insert(all.end(), more.begin(), more.end());
    return all;
  };
  Groups apart = readers;
  apart.push_back(&alone);
  if (producer.is<Store>()) return {with(apart)};
  if (producer.is<Validate>()) return {with(apart), {}, "indices are checked before anything uses them"};
  if (intersect(made, pinned_) || readers.empty())
    return {with(apart), {}, "a loop, a branch, a size or an assertion reads it"};
  if (readers.size() > kLargestGroup) return {with(apart), {}, "it has too many readers"};

  // Either every reader computes the producer for itself, or the readers become one group that does it once.
  Groups fused;
  for (const Candidate* reader : readers) fused.push_back(combine({reader}, alone));
  if (readers.size() > 1) {
    const Groups merged{combine(readers, alone)};
    if (merged[0]->plans.is_possible() && !(ratio(fused, merged) < 1)) fused = merged;
  }
  if (prefers(fused, apart, producer)) return {with(fused), {}, "it costs as much either way"};
  const double slower = ratio(fused, apart);
  const auto blocked =
      std::ranges::find_if(fused, [](const Candidate* group) { return !group->plans.is_possible(); });
  std::string why =
      text("fused, it is estimated to take ", std::fixed, std::setprecision(2), slower, " times as long");
  if (own_cost(fused, apart).excess > own_cost(apart, fused).excess)
    why = "fused, it would be computed again and again, the more often the larger the sizes";
  if (blocked != fused.end()) why = (*blocked)->plans.obstacle;
  return {with(apart), slower <= kNearMiss ? std::optional(with(fused)) : std::nullopt, why};
}

std::vector<const Candidate*> Fuser::choose_groups(const Values& between_layers) {
  Groups finished;
  Groups groups;
  std::optional<Groups> rival;
  int patience = 0;
  for (int i = length(ops_) - 1; i >= 0; --i) {
    if (!ops_[i].is_primitive()) continue;
    // Setting aside the groups that nothing more can join keeps the time linear.
    std::erase_if(groups, [&](const Candidate* group) {
      if (group->first_input <= i || (rival && std::erase(*rival, group) == 0)) return false;
      finished.push_back(group);
      return true;
    });
    Candidate& alone = candidates_.emplace_back(Candidate{.roots = {i}, .first_input = first_inputs_[i]});
    alone.plans = planner_.search(group(alone), model_, nullptr, true);
    expect(alone.plans.is_possible(), "no schedule for a lone ", name(ops_[i].kind), ": ",
           alone.plans.obstacle);
    if (intersect(written(i), between_layers)) {
      why_apart_[i] = "it passes between layers that repeat, which are compiled once";
      groups.push_back(&alone);
      rival.reset();
      continue;
    }
    planned_.clear();
    Options options = place(std::move(groups), alone);
    groups = std::move(options.best);
    why_apart_[i] = std::move(options.why_apart);
    if (rival) {
      rival = place(std::move(*rival), alone).best;
      if (ratio(*rival, groups) < 1) {
        groups = std::move(*rival);
        rival.reset();
        continue;
      }
      if (--patience == 0) rival.reset();
    }
    const bool is_closer = options.near_miss && (!rival || ratio(*options.near_miss, *rival) < 1 / kNearMiss);
    if (is_closer) std::tie(rival, patience) = std::pair(std::move(options.near_miss), kPatience);
  }
  finished.insert(finished.end(), groups.begin(), groups.end());
  return finished;
}

}  // namespace tilewright::passes
