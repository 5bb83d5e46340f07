#include "tools/plan.h"

#include <ranges>
#include <set>

#include "backends/cpu/emit.h"
#include "ir/effects.h"
#include "ir/print.h"
#include "passes/pipeline.h"
#include "support/support.h"

namespace tilewright::tools {
namespace {

using namespace ir;
using passes::GroupNote;
using passes::MemberNote;

template <class Item>
void add_once(std::vector<Item>& items, const Item& item) {
  if (item != Item{} && !contains(items, item)) items.push_back(item);
}

// The user's lines behind each operation, with those of the work that was moved into it.
class Sources {
 public:
  Sources(const Function& function, std::span<const GroupNote> groups) : groups_(groups) {
    visit(function.body, -1);
  }

  [[nodiscard]] SourcedText of(Listing listing) const {
    SourcedText result{std::move(listing.text)};
    for (const std::span<const Op> ops : listing.lines) {
      std::vector<Location>& all = result.locations.emplace_back();
      for (const Op& op : ops) {
        for (const Location& location : lines_.at(&op)) add_once(all, location);
      }
    }
    return result;
  }

 private:
  // A copy or a pack has no line of its own, and takes that of the operation that it prepares for.
  void visit(const Region& region, int outer_group) {
    Location next;
    for (const Op& op : std::views::reverse(region.ops)) {
      const int group = op.group >= 0 ? op.group : outer_group;
      if (!op.location.file.empty()) next = op.location;
      std::vector<Location>& lines = lines_[&op];
      add_once(lines, op.is_primitive() ? next : op.location);
      for (const Region& inner : op.regions) visit(inner, group);
      if (group < 0 || !op.is_primitive()) continue;
      for (const MemberNote& member : groups_[group].members) {
        if (member.origin.location != next) continue;
        for (const Origin& origin : member.inlined) add_once(lines, origin.location);
      }
    }
  }

  std::span<const GroupNote> groups_;
  std::map<const Op*, std::vector<Location>> lines_;
};

// Its labels, or else the last few variables that it makes, or else what it does.
std::string stage_name(const Op& launch, const Stage& stage, std::span<const GroupNote> groups) {
  constexpr size_t kMostNames = 3;
  std::vector<std::string> labels;
  std::vector<std::string> names;
  std::vector<std::string> kinds;
  for (const int group : stage.groups) {
    for (const MemberNote& member : groups[group].members) {
      for (const Origin& origin : member.inlined) add_once(labels, origin.label);
      add_once(labels, member.origin.label);
      add_once(names, member.origin.name);
      if (member.origin.kind != "store") add_once(kinds, std::string(member.origin.kind));
    }
  }
  if (launch.as<Launch>()->nests) labels.clear();
  add_once(labels, launch.label);
  if (!labels.empty()) return join(labels, " + ");
  if (launch.as<Launch>()->nests) return "loop";
  const std::span<const std::string> words = names.empty() ? kinds : names;
  return words.empty() ? "map" : join(words.last(std::min(words.size(), kMostNames)));
}

class StageFinder {
 public:
  explicit StageFinder(Plan& plan) : plan_(plan) {
    walk(plan.lowered.body, [&](const Op& op) {
      if (op.is<Launch>()) launched_.insert(op.group);
    });
  }

  void visit(const Region& region, int parent) {
    std::vector<int> pending;
    visit(region, parent, pending);
  }

 private:
  void visit(const Region& region, int parent, std::vector<int>& pending) {
    for (const Op& op : region.ops) {
      const auto* launch = op.as<Launch>();
      if (launch != nullptr) {
        Stage stage{.location = op.location, .parent = parent};
        stage.graph = pending.empty() ? graphs_++ : plan_.stages[pending[0]].graph;
        for (const Wait& wait : launch->waits) {
          const std::pair entry(pending[wait.launch], !wait.tasks);
          if (!contains(stage.waits, entry) && !are_versions(plan_.stages[entry.first], op))
            stage.waits.push_back(entry);
        }
        expect(launch->stage == length(plan_.stages), "launches are not numbered in order");
        plan_.stages.push_back(std::move(stage));
        pending.push_back(launch->stage);
      }
      if (op.is<Run>()) pending.clear();
      const int own = launch != nullptr ? launch->stage : parent;
      // What sets a launch up belongs to its group, but is no part of the work.
      if (op.group >= 0 && (launch != nullptr || is_work(op)) &&
          !contains(plan_.stages[own].groups, op.group))
        plan_.stages[own].groups.push_back(op.group);
      for (const Region& inner : op.regions) is_banded(op) ? visit(inner, own, pending) : visit(inner, own);
      if (launch != nullptr) plan_.stages[own].name = stage_name(op, plan_.stages[own], plan_.groups);
    }
  }

  // Of one group, and so never both in one call.
  [[nodiscard]] bool are_versions(const Stage& earlier, const Op& launch) const {
    return launch.group > 0 && earlier.groups == std::vector{launch.group - 1} &&
           plan_.groups[launch.group - 1].key == plan_.groups[launch.group].key + " few";
  }

  [[nodiscard]] bool is_work(const Op& op) const { return !launched_.contains(op.group); }

  Plan& plan_;
  std::set<int> launched_;  // the groups that have launches of their own
  int graphs_ = 0;
};

}  // namespace

Plan::Plan(const jit::Code& compiled)
    : target(compiled.target()),
      tuned(!compiled.settings.empty()),
      lowered(passes::lower(compiled.function, target, {.settings = compiled.settings, .notes = &groups})),
      stages{{.name = "between graphs"}} {
  StageFinder(*this).visit(lowered.body, 0);
  tensor_ir = Sources(compiled.function, {}).of(print(compiled.function));
  const Sources sources(lowered, groups);
  tile_ir = sources.of(print(lowered));
  code = sources.of(cpu::as_one_file(cpu::emit(lowered, target)));
}

}  // namespace tilewright::tools
