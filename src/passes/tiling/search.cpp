#include "passes/tiling/search.h"

#include <cmath>

#include "ir/access.h"
#include "ir/support.h"
#include "passes/tiling/tiler.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int64_t kLargestBlock = 1 << 16;
constexpr int64_t kLargestHintedScratch = 64 << 20;

constexpr std::array kForms{Form::PackRight, Form::PackLeft, Form::DotProducts, Form::Plain};

// The looped axes of one class, whose block size is one variable of the search.
struct Knob {
  std::vector<int> axes;
  std::vector<int64_t> sizes;  // ascending
  std::optional<int64_t> hint;
  bool stored = false;  // some Store runs over it
};

// A schedule in the search's terms.
struct Choice {
  std::vector<int> sizes;  // for each knob, a position in its sizes
  std::vector<bool> parallel;
  std::vector<Form> forms;
  int split = -1;
  int tasks_per_worker = Schedule{}.tasks_per_worker;
  friend auto operator<=>(const Choice&, const Choice&) = default;
};

// Powers of two and three halves of them, which suit both vectors and register tiles, and then the whole.
std::vector<int64_t> block_sizes(int64_t longest) {
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < std::min(longest, kLargestBlock); size *= 2) {
    sizes.push_back(size);
    if (size >= 4 && size * 3 / 2 < longest) sizes.push_back(size * 3 / 2);
  }
  sizes.push_back(std::min(longest, kLargestBlock));
  return sizes;
}

class Search {
 public:
  Search(const Function& function, const Group& group, const CostModel& model, const Target& target,
         bool hinted)
      : first_id_(function.next_id),
        workers_(function.workers),
        group_(group),
        classes_(group),
        model_(model),
        target_(target) {
    std::map<int, std::vector<const Axis*>> members;
    for (const auto* ops : {&group.stores, &group.stages}) {
      for (const Op* op : *ops) {
        const std::vector<const Axis*> looped = looped_axes(*op);
        for (const Axis* axis : looped) members[classes_.of(*axis)].push_back(axis);
        if (op->is<Contract>() || op->is<ExpContract>()) contractions_.push_back(op);
        if (!op->is<Store>() && !looped.empty() && !group.serial) reductions_.push_back(op);
      }
    }
    for (const auto& [id, axes] : members) add_knob(axes, hinted ? hint_for(id, function) : std::nullopt);
    for (const Axis& axis : group.stores[0]->axes) {
      const auto shares = [&](const Op* store) {
        const int partner = classes_.partner(axis, *store);
        return partner >= 0 && !scatters_along(*store, store->axes[partner]);
      };
      if (!group.serial && !is_unit(axis) && std::ranges::all_of(group.stores, shares))
        grid_.push_back(symbol_id(axis.var));
    }
  }

  Plan run(std::span<const Schedule> starts, bool afresh) {
    for (const Schedule& start : starts) descend(adopt(start, Form::PackRight));
    if (afresh || best_score_ == kImpossible) {
      for (const Form form : kForms) {
        descend(adopt({}, form));
        if (contractions_.empty()) break;
      }
    }
    if (best_score_ == kImpossible) return {};
    refine();
    return {schedule(best_), best_cycles_};
  }

  [[nodiscard]] bool has_hints() const {
    return std::ranges::any_of(knobs_, [](const Knob& knob) { return knob.hint.has_value(); });
  }

 private:
  [[nodiscard]] std::optional<int64_t> hint_for(int axis_class, const Function& function) const {
    for (const TileHint& hint : function.hints) {
      for (const auto* ops : {&group_.stores, &group_.stages}) {
        for (const Op* op : *ops) {
          std::vector<const Element*> elements = op->elements();
          if (op->is<Store>()) elements.push_back(&op->as<Store>()->target);
          for (const Element* element : elements) {
            const auto walks = [&](const Axis& axis) {
              return classes_.of(axis) == axis_class && depends_on(element->at[hint.axis], axis.var);
            };
            if (element->value == hint.argument && std::ranges::any_of(op->axes, walks)) return hint.size;
          }
        }
      }
    }
    return std::nullopt;
  }

  void add_knob(const std::vector<const Axis*>& axes, std::optional<int64_t> hint) {
    Knob knob{.hint = hint};
    int64_t longest = 1;
    for (const Axis* axis : axes) {
      knob.axes.push_back(symbol_id(axis->var));
      knob.stored = knob.stored || axis->role == Role::Free;
      longest = std::max(longest, bounds(axis->extent).high);
    }
    knob.sizes = hint ? std::vector{std::clamp<int64_t>(*hint, 1, std::min(longest, kLargestBlock))}
                      : block_sizes(longest);
    knobs_.push_back(std::move(knob));
  }

  // Takes what `start` says, and for the rest a tile that fits in cache, longest in the last axes.
  [[nodiscard]] Choice adopt(const Schedule& start, Form form) const {
    Choice choice{.tasks_per_worker = start.tasks_per_worker};
    const std::vector<Axis>& stored = group_.stores[0]->axes;
    for (const Knob& knob : knobs_) {
      const bool last = !stored.empty() && contains(knob.axes, symbol_id(stored.back().var));
      int64_t wanted = !knob.stored ? 1024 : !contractions_.empty() ? 64 : last ? 4096 : 4;
      int64_t inherited = 0;
      for (const int axis : knob.axes) {
        if (start.blocks.contains(axis)) inherited = std::max(inherited, start.blocks.at(axis));
      }
      if (inherited > 0) wanted = inherited;
      const auto position = std::ranges::lower_bound(knob.sizes, wanted) - knob.sizes.begin();
      choice.sizes.push_back(std::min(static_cast<int>(position), length(knob.sizes) - 1));
    }
    for (const int axis : grid_)
      choice.parallel.push_back(!start.blocks.contains(axis) || start.parallel.contains(axis));
    for (const Op* op : contractions_)
      choice.forms.push_back(start.forms.contains(op) ? start.forms.at(op) : form);
    if (contains(reductions_, start.split))
      choice.split = static_cast<int>(std::ranges::find(reductions_, start.split) - reductions_.begin());
    return choice;
  }

  [[nodiscard]] Schedule schedule(const Choice& choice) const {
    Schedule result{.split = choice.split < 0 ? nullptr : reductions_[choice.split],
                    .tasks_per_worker = choice.tasks_per_worker};
    for (size_t k = 0; k < knobs_.size(); ++k) {
      for (const int axis : knobs_[k].axes) result.blocks[axis] = knobs_[k].sizes[choice.sizes[k]];
    }
    for (size_t a = 0; a < grid_.size(); ++a) {
      if (choice.parallel[a]) result.parallel.insert(grid_[a]);
    }
    for (size_t c = 0; c < contractions_.size(); ++c) result.forms[contractions_[c]] = choice.forms[c];
    return result;
  }

  [[nodiscard]] bool fits(const Op& launch) const {
    bool all = true;
    walk(launch.regions[0], [&](const Op& op) {
      for (const Value& tile : op.results) {
        double items = 1;
        for (const Index& size : tile->capacity) items *= static_cast<double>(size.constant().value_or(1));
        all = all && items * item_size(tile->dtype) <= kLargestHintedScratch;
      }
    });
    return all;
  }

  double score(const Choice& choice) {
    const auto [entry, is_new] = scores_.try_emplace(choice, kImpossible);
    if (!is_new) return entry->second;
    Function trial{.workers = workers_, .next_id = first_id_};
    const auto ops = tile_group(trial, group_, classes_, schedule(choice), target_);
    if (!ops || (has_hints() && !fits(ops->back()))) return kImpossible;
    const Cycles cycles = model_.price(*ops, trial.next_id);
    entry->second = model_.rank(cycles);
    if (entry->second < best_score_)
      std::tie(best_, best_cycles_, best_score_) = std::tuple(choice, cycles, entry->second);
    return entry->second;
  }

  // Moves to `candidate` if it is better by more than the model can be trusted for.
  bool improve(Choice& current, const Choice& candidate) {
    if (!(score(candidate) < 0.999 * score(current))) return false;
    current = candidate;
    return true;
  }

  // Strides across a knob's sizes from `from`, and takes the best. Costs along one knob have several dips.
  bool scan(Choice& current, Choice from, size_t knob) {
    constexpr int kStride = 4;
    bool moved = improve(current, from);
    const int last = length(knobs_[knob].sizes) - 1;
    for (int size = 0; size < last + kStride; size += size == 0 ? 2 : kStride) {
      from.sizes[knob] = std::min(size, last);
      moved |= improve(current, from);
    }
    return moved;
  }

  [[nodiscard]] size_t knob_of(int axis) const {
    return std::ranges::find_if(knobs_, [&](const Knob& knob) { return contains(knob.axes, axis); }) -
           knobs_.begin();
  }

  bool try_structure(Choice& current) {
    bool moved = false;
    for (size_t a = 0; a < grid_.size(); ++a) {
      Choice other = current;
      other.parallel[a] = !other.parallel[a];
      moved |= improve(current, other);
    }
    for (size_t c = 0; c < contractions_.size(); ++c) {
      for (const Form form : kForms) {
        Choice other = current;
        other.forms[c] = form;
        // With one contraction each form has its own descent, unless this one is stuck.
        if (contractions_.size() > 1 || score(current) == kImpossible) moved |= improve(current, other);
      }
    }
    for (int split = -1; split < length(reductions_); ++split) {
      if (split == current.split) continue;
      Choice other = current;
      other.split = split;
      // A split needs blocks to share out.
      const bool may_pay = split >= 0 && score(other) <= 1.1 * score(current);
      moved |= may_pay ? scan(current, other, knob_of(symbol_id(looped_axes(*reductions_[split])[0]->var)))
                       : improve(current, other);
    }
    for (const int tasks : {2, 4, 8}) {
      Choice other = current;
      other.tasks_per_worker = tasks;
      if (current.split >= 0) moved |= improve(current, other);
    }
    return moved;
  }

  void descend(Choice current) {
    constexpr int kRounds = 4;
    bool moved = true;
    for (int round = 0; round < kRounds && moved; ++round) {
      moved = try_structure(current);
      for (size_t k = knobs_.size(); k-- > 0;) moved |= scan(current, current, k);
      if (score(current) > 4 * best_score_ && round > 0) return;
    }
  }

  // Small steps from the best so far, and trades of one block size for another.
  void refine() {
    Choice current = best_;
    const auto step = [&](std::initializer_list<std::pair<size_t, int>> moves) {
      Choice other = current;
      for (const auto& [knob, by] : moves)
        other.sizes[knob] = std::clamp(other.sizes[knob] + by, 0, length(knobs_[knob].sizes) - 1);
      return improve(current, other);
    };
    constexpr int kRounds = 8;
    constexpr size_t kMostTraded = 5;
    bool moved = true;
    for (int round = 0; round < kRounds && moved; ++round) {
      moved = false;
      for (size_t k = 0; k < knobs_.size(); ++k) {
        for (const int by : {2, -2, 1, -1}) moved |= step({{k, by}});
        for (size_t other = 0; other < knobs_.size() && knobs_.size() <= kMostTraded; ++other) {
          if (other != k) moved |= step({{k, 2}, {other, -2}});
        }
      }
    }
  }

  int first_id_;
  std::optional<Index> workers_;
  const Group& group_;
  AxisClasses classes_;
  const CostModel& model_;
  const Target& target_;
  std::vector<Knob> knobs_;
  std::vector<int> grid_;  // the axes that can be parallel
  std::vector<const Op*> contractions_;
  std::vector<const Op*> reductions_;
  std::map<Choice, double> scores_;
  Choice best_;
  Cycles best_cycles_;
  double best_score_ = kImpossible;
};

}  // namespace

Plan search_schedule(const Function& function, const Group& group, const CostModel& model,
                     const Target& target, std::span<const Schedule> starts, bool afresh) {
  Search hinted(function, group, model, target, true);
  Plan plan = hinted.run(starts, afresh);
  if (plan.is_possible() || !hinted.has_hints()) return plan;
  return Search(function, group, model, target, false).run(starts, afresh);  // a hint is only a wish
}

}  // namespace tilewright::passes
