#include "passes/tiling/planner.h"

#include <bit>
#include <charconv>
#include <deque>

#include "ir/content.h"
#include "ir/copy.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// ---- Schedules as text, which identifies the parts of a group by their positions.

void put(std::string& out, int64_t number) { out += std::to_string(number) + ' '; }

int64_t take(std::string_view& in) {
  int64_t number = 0;
  const char* end = std::from_chars(in.data(), in.data() + in.size(), number).ptr;
  in.remove_prefix(end + 1 - in.data());
  return number;
}

// A search starts from schedules of smaller groups, which lack some blocks and forms.
void put(std::string& out, const Schedule& schedule, const Group& group, const Backend& backend) {
  const auto forms = backend.forms();
  for (const Op* op : group.members()) {
    for (const Axis* axis : looped_axes(*op)) {
      const auto block = schedule.blocks.find(symbol_id(axis->var));
      put(out, block == schedule.blocks.end() ? 0 : block->second);
      put(out, schedule.parallel.contains(symbol_id(axis->var)) ? 1 : 0);
    }
    const auto form = schedule.forms.find(op);
    put(out, form == schedule.forms.end() ? -1 : std::ranges::find(forms, form->second) - forms.begin());
    put(out, schedule.split == op ? 1 : 0);
  }
  put(out, schedule.tasks_per_worker);
  put(out, length(schedule.order));
  for (const int position : schedule.order) put(out, position);
}

Schedule take(std::string_view& in, const Group& group, const Backend& backend) {
  Schedule schedule;
  for (const Op* op : group.members()) {
    for (const Axis* axis : looped_axes(*op)) {
      if (const int64_t block = take(in); block != 0) schedule.blocks[symbol_id(axis->var)] = block;
      if (take(in) != 0) schedule.parallel.insert(symbol_id(axis->var));
    }
    if (const int64_t form = take(in); form >= 0) schedule.forms[op] = backend.forms()[form];
    if (take(in) != 0) schedule.split = op;
  }
  schedule.tasks_per_worker = static_cast<int>(take(in));
  schedule.order.resize(take(in));
  for (int& position : schedule.order) position = static_cast<int>(take(in));
  return schedule;
}

std::string schedules_text(const Plans& plans, const Group& group, const Backend& backend) {
  std::string out;
  put(out, plans.many, group, backend);
  put(out, plans.few ? 1 : 0);
  if (plans.few) put(out, *plans.few, group, backend);
  return out;
}

Plans take_schedules(std::string_view& in, const Group& group, const Backend& backend) {
  Plans plans{take(in, group, backend)};
  if (take(in) != 0) plans.few = take(in, group, backend);
  return plans;
}

// ---- What a search depends on.

Content describe(const Function& function, const Group& group, const CostModel& model) {
  Content content(group.members());
  content.hash.add(length(group.stores)).add(group.serial).add(group.may_split).add(group.shares_grid);
  content.add(function.workers.value_or(0));
  for (const Value& array : std::vector(content.arrays)) {
    const auto workspace = group.workspaces->find(array);
    content.add(workspace == group.workspaces->end() ? array : workspace->second);
  }
  for (const Value& array : content.arrays) content.add(group.local && group.local->contains(array) ? 1 : 0);
  for (const TileHint& hint : function.hints) {
    if (!contains(content.arrays, hint.argument)) continue;
    content.add(hint.argument);
    content.hash.add(hint.axis).add(hint.size);
  }
  model.identify(content.hash, content.symbols());
  return content;
}

// A group in a function of its own, with its symbols in the same order.
class Isolated {
 public:
  Isolated(const Function& whole, const Group& original, const Content& content, const CostModel& model)
      : group(original) {
    Copier copy(function);
    std::map<int, int> symbols;
    for (const Index& symbol : content.symbols()) symbols[symbol_id(symbol)] = symbol_id(copy.define(symbol));
    for (const Value& array : content.arrays) copy.define(array);
    function.workers = copy(whole.workers.value_or(0));

    for (const Value& array : content.arrays) {
      if (const auto workspace = original.workspaces->find(array); workspace != original.workspaces->end())
        workspaces_[copy.define(array)] = copy.define(workspace->second);
      if (original.local && original.local->contains(array)) local_.insert(copy.define(array));
    }
    for (const auto& [argument, axis, size] : whole.hints) {
      if (contains(content.arrays, argument)) function.hints.push_back({copy.define(argument), axis, size});
    }
    for (auto* ops : {&group.stores, &group.producers}) {
      for (const Op*& op : *ops) op = &ops_.emplace_back(copy(*op));
    }
    group.workspaces = &workspaces_;
    group.local = original.local ? &local_ : nullptr;
    model_.emplace(model.renumbered(symbols, function.next_id));
  }
  Isolated(const Isolated&) = delete;
  Isolated& operator=(const Isolated&) = delete;

  [[nodiscard]] const CostModel& model() const { return *model_; }  // NOLINT(*-optional-access)

  Function function;
  Group group;

 private:
  std::deque<Op> ops_;
  std::map<Value, Value> workspaces_;
  Values local_;
  std::optional<CostModel> model_;
};

}  // namespace

const std::string& Planner::recall(const Hash& key, const std::function<std::string()>& work_out) {
  const std::string digits = key.hex();
  if (const auto known = known_.find(digits); known != known_.end()) return known->second;
  std::optional<std::string> result = earlier_ != nullptr ? earlier_->find(digits) : std::nullopt;
  if (!result) {
    result = work_out();
    if (earlier_ != nullptr) earlier_->add(digits, *result);
  }
  return known_[digits] = std::move(*result);
}

Plans Planner::search(const Group& group, const CostModel& model, const Plans* start, bool afresh) {
  const Backend& backend = *model.target().backend;
  const Content content = describe(function_, group, model);
  const std::string from = start != nullptr ? schedules_text(*start, group, backend) : "";
  std::string_view found = recall(content.with_order().add("search").add(from).add(afresh), [&] {
    const Isolated own(function_, group, content, model);
    std::string_view in = from;
    const Plans begin = start != nullptr ? take_schedules(in, own.group, backend) : Plans{};
    const Plans plans =
        search_plans(own.function, own.group, own.model(), start != nullptr ? &begin : nullptr, afresh);
    std::string out = schedules_text(plans, own.group, backend);
    for (const double cycles : plans.cycles.cases) put(out, std::bit_cast<int64_t>(cycles));
    put(out, plans.cycles.excess);
    return out + plans.obstacle;
  });
  Plans plans = take_schedules(found, group, backend);
  for (double& cycles : plans.cycles.cases) cycles = std::bit_cast<double>(take(found));
  plans.cycles.excess = static_cast<int>(take(found));
  plans.obstacle = found;
  return plans;
}

Crossover Planner::crossover(const Group& group, const CostModel& model, const Plans& plans) {
  if (!plans.few) return kNeverFew;
  const Backend& backend = *model.target().backend;
  const Content content = describe(function_, group, model);
  const std::string both = schedules_text(plans, group, backend);
  return std::stoll(recall(content.with_order().add("crossover").add(both), [&] {
    const Isolated own(function_, group, content, model);
    std::string_view in = both;
    return std::to_string(
        find_crossover(own.function, own.group, take_schedules(in, own.group, backend), own.model()));
  }));
}

}  // namespace tilewright::passes
