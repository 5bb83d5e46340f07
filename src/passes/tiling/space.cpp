#include "passes/tiling/space.h"

#include "ir/access.h"
#include "ir/device.h"
#include "passes/tiling/tiler.h"
#include "support/interrupt.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

constexpr int64_t kLargestBlock = 1 << 16;
constexpr int64_t kLargestBlockOnDevice = 1 << 14;
constexpr int64_t kLargestHintedTile = 64 << 20;
constexpr int kMostTasksPerWorker = 64;

// As tuning records spell them, in the order of kForms.
constexpr std::array<std::string_view, 4> kFormNames{"pack_right", "pack_left", "dot_products", "plain"};

// Powers of two and, on a CPU, three halves of them, which suit both vectors and register tiles; and then the
// whole.
std::vector<int64_t> block_sizes(int64_t longest, const Target& target) {
  const int64_t largest = std::min(longest, target.device ? kLargestBlockOnDevice : kLargestBlock);
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < largest; size *= 2) {
    sizes.push_back(size);
    if (!target.device && size >= 4 && size * 3 / 2 < longest) sizes.push_back(size * 3 / 2);
  }
  sizes.push_back(largest);
  return sizes;
}

Knob make_knob(std::vector<const Axis*> axes, std::optional<int64_t> hint, const Target& target) {
  Knob knob{.axes = std::move(axes), .hinted = hint.has_value()};
  int64_t longest = 1;
  for (const Axis* axis : knob.axes) {
    knob.stored = knob.stored || axis->role == Role::Free;
    longest = std::max(longest, bounds(axis->extent).high);
  }
  knob.sizes = hint ? std::vector{std::clamp<int64_t>(*hint, 1, std::min(longest, kLargestBlock))}
                    : block_sizes(longest, target);
  return knob;
}

int nearest(const Knob& knob, int64_t size) {
  return std::min(static_cast<int>(std::ranges::lower_bound(knob.sizes, size) - knob.sizes.begin()),
                  length(knob.sizes) - 1);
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

ScheduleSpace::ScheduleSpace(const Function& function, const Group& group, const Target& target, bool hinted)
    : group(group), work_limit(group), function_(function), target_(target), classes_(group) {
  std::map<int, std::vector<const Axis*>> members;
  for (const auto* ops : {&group.stores, &group.stages}) {
    for (const Op* op : *ops) {
      const std::vector<const Axis*> looped = looped_axes(*op);
      for (const Axis* axis : looped) members[classes_.of(*axis)].push_back(axis);
      if (op->is<Contract>() || op->is<ExpContract>()) contractions.push_back(op);
      if (!op->is<Store>() && !looped.empty() && group.may_split && !group.serial) reductions.push_back(op);
    }
  }
  for (const auto& [id, axes] : members)
    knobs.push_back(make_knob(axes, hinted && !target.device ? hint_for(id) : std::nullopt, target));
  for (int position = 0; position < length(group.stores[0]->axes); ++position) {
    const Axis& axis = group.stores[0]->axes[position];
    const auto shares = [&](const Op* store) {
      const int partner = classes_.partner(axis, *store);
      return partner >= 0 && !scatters_along(*store, store->axes[partner]);
    };
    if (!group.serial && !is_unit(axis) && std::ranges::all_of(group.stores, shares))
      grid.push_back(position);
  }
}

std::optional<int64_t> ScheduleSpace::hint_for(int axis_class) const {
  for (const TileHint& hint : function_.hints) {
    for (const auto* ops : {&group.stores, &group.stages}) {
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

Choice ScheduleSpace::adopt(const Schedule& start, Form form) const {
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
    choice.sizes.push_back(nearest(knob, inherited > 0 ? inherited : usual));
  }
  for (size_t a = 0; a < grid.size(); ++a)
    choice.parallel.push_back(!start.blocks.contains(grid_id(a)) || start.parallel.contains(grid_id(a)));
  for (const Op* op : contractions)
    choice.forms.push_back(start.forms.contains(op) ? start.forms.at(op) : form);
  if (contains(reductions, start.split))
    choice.split = static_cast<int>(std::ranges::find(reductions, start.split) - reductions.begin());
  return choice;
}

std::vector<Choice> ScheduleSpace::starts() const {
  std::vector<Choice> all;
  for (const Form form : std::span(kForms).first(contractions.empty() ? 1 : kForms.size())) {
    const Choice usual = adopt({}, form);
    if (!target_.device) all.push_back(usual);
    if (!target_.device || form == Form::DotProducts) continue;
    // An accelerator's products and sorts take few axes, so most tiles of many cannot be built at all.
    Choice point = usual;
    for (size_t k = 0; k < knobs.size(); ++k) point.sizes[k] = knobs[k].stored ? 0 : nearest(knobs[k], 64);
    const std::vector<Axis>& stored = group.stores[0]->axes;
    const auto with = [&](Choice choice, const Axis& axis) {
      choice.sizes[knob_of(axis)] = usual.sizes[knob_of(axis)];
      return choice;
    };
    if (form == Form::PackRight || form == Form::Plain || stored.empty()) all.push_back(point);
    for (const Axis& rows : stored) all.push_back(with(with(point, stored.back()), rows));
  }
  if (target_.device && !target_.device->has_threads) {  // where every instruction takes few
    all.push_back(adopt({}, Form::Plain));
    std::ranges::fill(all.back().sizes, 0);
  }
  return all;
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
  for (size_t c = 0; c < contractions.size(); ++c) result.forms[contractions[c]] = choice.forms[c];
  return result;
}

Setting ScheduleSpace::setting(const Choice& choice) const {
  Setting result{.order = choice.order, .split = choice.split, .tasks_per_worker = choice.tasks_per_worker};
  for (size_t k = 0; k < knobs.size(); ++k) result.blocks.push_back(knobs[k].sizes[choice.sizes[k]]);
  for (size_t a = 0; a < grid.size(); ++a) {
    if (choice.parallel[a]) result.parallel.push_back(grid[a]);
  }
  for (const Form form : choice.forms) result.forms.emplace_back(kFormNames[static_cast<size_t>(form)]);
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
  for (size_t k = 0; k < knobs.size(); ++k) result.sizes.push_back(nearest(knobs[k], setting.blocks[k]));
  for (const int position : grid) result.parallel.push_back(contains(setting.parallel, position));
  for (const std::string& form : setting.forms) {
    if (!contains(kFormNames, form)) return std::nullopt;
    result.forms.push_back(kForms[std::ranges::find(kFormNames, form) - kFormNames.begin()]);
  }
  return result;
}

std::optional<ScheduleSpace::Trial> ScheduleSpace::build(const Schedule& schedule) const {
  check_interrupt();
  Function trial{.workers = function_.workers, .next_id = function_.next_id};
  auto ops = tile_group(trial, group, classes_, schedule, target_);
  if (!ops || (has_hints() && has_absurd_tile(ops->back()))) return std::nullopt;
  return Trial{std::move(*ops), trial.next_id};
}

}  // namespace tilewright::passes
