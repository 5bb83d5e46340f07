#include "passes/tiling/space.h"

#include "ir/access.h"
#include "support/interrupt.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

constexpr int64_t kLargestHint = 1 << 16;
constexpr int64_t kLargestHintedTile = 64 << 20;
constexpr int kMostTasksPerWorker = 64;

Knob make_knob(std::vector<const Axis*> axes, std::optional<int64_t> hint, const Target& target) {
  Knob knob{.axes = std::move(axes), .hinted = hint.has_value()};
  int64_t longest = 1;
  for (const Axis* axis : knob.axes) {
    knob.stored = knob.stored || axis->role == Role::Free;
    longest = std::max(longest, bounds(axis->extent).high);
  }
  knob.sizes = hint ? std::vector{std::clamp<int64_t>(*hint, 1, std::min(longest, kLargestHint))}
                    : target.backend->block_sizes(longest);
  return knob;
}

bool has_absurd_tile(const Op& launch) {
  bool found = false;
  walk(launch.regions[0], [&](const Op& op) {
    for (const Value& tile : op.results) {
      double items = 1;
      for (const Index& size : tile->capacity) items *= static_cast<double>(size.constant().value_or(1));
      found = found || items * item_size(tile->dtype) > kLargestHintedTile;
    }
  });
  return found;
}

}  // namespace

int Knob::nearest(int64_t size) const {
  return std::min(static_cast<int>(std::ranges::lower_bound(sizes, size) - sizes.begin()), length(sizes) - 1);
}

ScheduleSpace::ScheduleSpace(const Function& function, const Group& group, const Target& target, bool hinted)
    : group(group), work_limit(group), function_(function), target_(target), facts_(group) {
  std::map<int, std::vector<const Axis*>> members;
  for (const auto* ops : {&group.stores, &group.producers}) {
    for (const Op* op : *ops) {
      const std::vector<const Axis*> looped = looped_axes(*op);
      for (const Axis* axis : looped) members[facts_.classes.of(*axis)].push_back(axis);
      if (op->is<Contract>() || op->is<ExpContract>()) contractions.push_back(op);
      if (!op->is<Store>() && !looped.empty() && group.may_split && !group.serial) reductions.push_back(op);
    }
  }
  for (const auto& [id, axes] : members)
    knobs.push_back(
        make_knob(axes, hinted && traits_of(target).takes_hints ? hint_for(id) : std::nullopt, target));
  for (int position = 0; position < length(group.stores[0]->axes); ++position) {
    const Axis& axis = group.stores[0]->axes[position];
    const auto shares = [&](const Op* store) {
      const int partner = facts_.classes.partner(axis, *store);
      return partner >= 0 && !scatters_along(*store, store->axes[partner]);
    };
    if (!group.serial && !is_unit(axis) && std::ranges::all_of(group.stores, shares))
      grid.push_back(position);
  }
}

std::optional<int64_t> ScheduleSpace::hint_for(int axis_class) const {
  for (const TileHint& hint : function_.hints) {
    for (const auto* ops : {&group.stores, &group.producers}) {
      for (const Op* op : *ops) {
        std::vector<const Element*> elements = op->elements();
        if (op->is<Store>()) elements.push_back(&op->as<Store>()->target);
        for (const Element* element : elements) {
          const auto walks = [&](const Axis& axis) {
            return facts_.classes.of(axis) == axis_class && depends_on(element->at[hint.axis], axis.var);
          };
          if (element->value == hint.argument && std::ranges::any_of(op->axes, walks)) return hint.size;
        }
      }
    }
  }
  return std::nullopt;
}

int ScheduleSpace::grid_id(size_t position) const {
  return symbol_id(group.stores[0]->axes[grid[position]].var);
}

bool ScheduleSpace::has_hints() const { return std::ranges::any_of(knobs, &Knob::hinted); }

bool ScheduleSpace::can_reorder() const { return !has_lookup(group.stores[0]->as<Store>()->target); }

size_t ScheduleSpace::knob_of(const Axis& axis) const {
  return std::ranges::find_if(knobs, [&](const Knob& knob) { return contains(knob.axes, &axis); }) -
         knobs.begin();
}

Choice ScheduleSpace::turned(Choice choice, size_t knob, int by) const {
  choice.sizes[knob] = std::clamp(choice.sizes[knob] + by, 0, length(knobs[knob].sizes) - 1);
  return choice;
}

Choice ScheduleSpace::adopt(const Schedule& start, int form) const {
  Choice choice{.order = start.order, .tasks_per_worker = start.tasks_per_worker};
  const std::vector<Axis>& stored = group.stores[0]->axes;
  for (const Knob& knob : knobs) {
    const bool last = !stored.empty() && contains(knob.axes, &stored.back());
    const int64_t usual = !knob.stored ? 1024 : !contractions.empty() ? 64 : last ? 4096 : 4;
    int64_t inherited = 0;
    for (const Axis* axis : knob.axes) {
      const auto known = start.blocks.find(symbol_id(axis->var));
      if (known != start.blocks.end()) inherited = std::max(inherited, known->second);
    }
    choice.sizes.push_back(knob.nearest(inherited > 0 ? inherited : usual));
  }
  for (size_t a = 0; a < grid.size(); ++a)
    choice.parallel.push_back(!start.blocks.contains(grid_id(a)) || start.parallel.contains(grid_id(a)));
  const auto forms = backend().forms();
  for (const Op* op : contractions) {
    const auto known = start.forms.find(op);
    auto taken = known == start.forms.end() ? forms.begin() + form : std::ranges::find(forms, known->second);
    if (!(*taken)->takes(*op))
      taken = std::ranges::find_if(forms, [&](const Form* each) { return each->takes(*op); });
    choice.forms.push_back(static_cast<int>(taken - forms.begin()));
    const std::vector<int64_t> blocks =
        start.blocks.empty() ? (*taken)->first_blocks(*op) : std::vector<int64_t>{};
    for (size_t a = 0; a < blocks.size(); ++a) {
      for (size_t k = 0; k < knobs.size(); ++k) {
        if (facts_.classes.of(*knobs[k].axes[0]) == facts_.classes.of(op->axes[a]))
          choice.sizes[k] = knobs[k].nearest(blocks[a]);
      }
    }
  }
  if (contains(reductions, start.split))
    choice.split = static_cast<int>(std::ranges::find(reductions, start.split) - reductions.begin());
  return choice;
}

Schedule ScheduleSpace::schedule(const Choice& choice) const {
  Schedule result{.order = choice.order,
                  .split = choice.split < 0 ? nullptr : reductions[choice.split],
                  .tasks_per_worker = choice.tasks_per_worker};
  for (size_t k = 0; k < knobs.size(); ++k) {
    for (const Axis* axis : knobs[k].axes)
      result.blocks[symbol_id(axis->var)] = knobs[k].sizes[choice.sizes[k]];
  }
  for (size_t a = 0; a < grid.size(); ++a) {
    if (choice.parallel[a]) result.parallel.insert(grid_id(a));
  }
  for (size_t c = 0; c < contractions.size(); ++c)
    result.forms[contractions[c]] = backend().forms()[choice.forms[c]];
  return result;
}

Setting ScheduleSpace::setting(const Choice& choice) const {
  Setting result{.order = choice.order, .split = choice.split, .tasks_per_worker = choice.tasks_per_worker};
  for (size_t k = 0; k < knobs.size(); ++k) result.blocks.push_back(knobs[k].sizes[choice.sizes[k]]);
  for (size_t a = 0; a < grid.size(); ++a) {
    if (choice.parallel[a]) result.parallel.push_back(grid[a]);
  }
  for (const int form : choice.forms) result.forms.emplace_back(backend().forms()[form]->name);
  return result;
}

std::optional<Choice> ScheduleSpace::choice(const Setting& setting) const {
  if (setting.blocks.size() != knobs.size() || setting.forms.size() != contractions.size() ||
      setting.split < -1 || setting.split >= length(reductions) || setting.tasks_per_worker < 1 ||
      setting.tasks_per_worker > kMostTasksPerWorker)
    return std::nullopt;
  const int rank = length(group.stores[0]->axes);
  for (int position = 0; !setting.order.empty() && position < std::max(rank, 1); ++position) {
    if (!can_reorder() || length(setting.order) != rank || !contains(setting.order, position))
      return std::nullopt;
  }
  Choice result{.order = setting.order, .split = setting.split, .tasks_per_worker = setting.tasks_per_worker};
  for (size_t k = 0; k < knobs.size(); ++k) result.sizes.push_back(knobs[k].nearest(setting.blocks[k]));
  for (const int position : grid) result.parallel.push_back(contains(setting.parallel, position));
  const auto forms = backend().forms();
  for (const std::string& name : setting.forms) {
    const auto form = std::ranges::find(forms, name, &Form::name);
    if (form == forms.end()) return std::nullopt;
    result.forms.push_back(static_cast<int>(form - forms.begin()));
  }
  return result;
}

ScheduleSpace::Trial ScheduleSpace::build(const Schedule& schedule) const {
  check_interrupt();
  Function trial{.workers = function_.workers, .next_id = function_.next_id};
  Tiling tiling = tile_group(trial, group, facts_, schedule, target_);
  if (!tiling.ops.empty() && has_hints() && has_absurd_tile(tiling.ops.back()))
    tiling = {.obstacle = "the sizes in tiles= would make a huge tile"};
  return {std::move(tiling), trial.next_id};
}

}  // namespace tilewright::passes
