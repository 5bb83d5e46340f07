#include "passes/tile_and_fuse.h"

#include <utility>

#include "ir/device.h"
#include "passes/device/distribute.h"
#include "passes/tiling/fusion.h"
#include "passes/tiling/notes.h"
#include "passes/tiling/serial.h"
#include "passes/tiling/tiler.h"
#include "passes/tiling/tuning.h"
#include "passes/tiling/versions.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// A guess at the work in a region of Tile IR, without the symbols that it defines.
int64_t guess_cycles(const Region& region, const Target& target) {
  constexpr int64_t kUnknown = 100000;
  constexpr int64_t kScalar = 10;
  constexpr int64_t kMost = int64_t{1} << 30;
  int64_t cycles = 0;
  for (const Op& op : region.ops) {
    const auto* launch = op.as<Launch>();
    cycles += (launch != nullptr ? launch->cycles : kScalar + rough_cycles(op, target))
                  .constant()
                  .value_or(kUnknown);
    if (launch != nullptr) continue;
    const auto turns = op.is<If>() ? 1 : op.axes.empty() ? std::nullopt : op.axes[0].extent.constant();
    for (const Region& inner : op.regions) {
      const int64_t each = guess_cycles(inner, target);
      cycles += turns ? each * std::min(*turns, kMost) : each + kUnknown;
    }
    cycles = std::min(cycles, kMost);
  }
  return std::min(cycles, kMost);
}

bool has_tiles(const Region& region) {
  bool found = false;
  walk(region, [&](const Op& op) { found = found || (op.is_primitive() && !op.results.empty()); });
  return found;
}

// Whether a launch is a few Stores of a few items, which the code around it can as well do itself.
bool is_trivial(const Op& launch, const Target& target) {
  const int64_t most = target.device ? 1 : 256;
  return launch.axes.empty() && std::ranges::all_of(launch.regions[0].ops, [&](const Op& op) {
           return op.is<Store>() && provably_at_most(product(op.result_shape()), most);
         });
}

std::vector<MemberNote> describe_members(const Candidate& group, const std::vector<Op>& ops,
                                         const Fuser& fuser) {
  std::vector<int> positions = group.members();
  std::ranges::sort(positions);
  std::vector<MemberNote> members;
  members.reserve(positions.size());
  for (const int at : positions)
    members.push_back(
        {ops[at].origin(), ops[at].inlined, contains(group.roots, at) ? fuser.why_apart(at) : ""});
  return members;
}

class Lowering {
 public:
  Lowering(Function& function, const Target& target, const Options& options)
      : function_(function), target_(target), options_(options) {
    Values needed;
    walk(function.body, [&](const Op& op) {
      if (op.is<Validate>()) needed.insert(op.results[0]);
      for (const Value& value : arrays_read(op)) needed.insert(value);
    });
    for (const Value& value : needed) {
      if (value->space == Space::Tensor)
        homes_[value] = function.new_buffer(value->name, value->dtype, value->shape);
    }
  }

  // A `serial` region is part of a task.
  void lower(Region& region, const CostModel& model, bool serial) {
    region.ops = launch_groups(region.ops, model, serial);
    if (serial && !target_.device) reduce_while_storing(function_, region.ops, target_);
  }

 private:
  void note_buffers(const Op& task) {
    walk(task.regions[0], [&](const Op& op) {
      for (const Value& result : op.results) local_.insert(homes_.contains(result) ? homes_[result] : result);
    });
  }

  void lower_control(Op& op, const CostModel& model, bool serial) {
    if (auto* let = std::get_if<Let>(&op.kind)) let->value = lookups_from_memory(homes_)(let->value);
    const bool becomes_task = !serial && op.is<Loop>() && has_small_turns(op, target_);
    const bool is_parallel = op.is<Loop>() && op.as<Loop>()->parallel;
    if (becomes_task) note_buffers(op);
    const int64_t turns = is_parallel ? op.axes[0].extent.constant().value_or(1) : 1;
    for (Region& inner : op.regions) lower(inner, model.within(turns), serial || becomes_task);
    if (is_parallel) {
      op.kind =
          Launch{.cycles = op.axes[0].extent * guess_cycles(op.regions[0], target_), .nests = !becomes_task};
    } else if (becomes_task && has_tiles(op.regions[0])) {
      Op task{.regions = {{}}, .location = op.location, .label = op.label};
      task.regions[0].ops.push_back(std::move(op));
      task.kind = Launch{.cycles = guess_cycles(task.regions[0], target_)};
      op = std::move(task);
    }
  }

  // An accelerator's tasks cannot launch others. The turns of a parallel loop become an axis of each launch
  // in it or, failing that, run one after another.
  std::vector<Op> lower_parallel_on_device(Op loop, const CostModel& model) {
    Op trial = loop;
    const bool could_split = std::exchange(may_split_, false);
    lower_control(trial, model, false);
    may_split_ = could_split;
    if (!trial.as<Launch>()->nests) return {std::move(trial)};
    if (auto launches = distribute(function_, trial)) return std::move(*launches);
    loop.kind = Loop{};
    lower(loop.regions[0], model, false);
    return {std::move(loop)};
  }

  std::vector<Op> launch_groups(const std::vector<Op>& ops, const CostModel& model, bool serial) {
    Fuser fuser(
        function_, ops,
        {.homes = &homes_, .serial = serial, .may_split = may_split_, .local = serial ? &local_ : nullptr},
        model, target_);
    const std::vector<Candidate> groups = fuser.choose_groups();
    std::vector<Op> out;
    for (int i = 0; i < length(ops); ++i) {
      if (target_.device && ops[i].is<Loop>() && ops[i].as<Loop>()->parallel) {
        std::ranges::move(lower_parallel_on_device(ops[i], model), std::back_inserter(out));
      } else if (!ops[i].is_primitive()) {
        lower_control(out.emplace_back(ops[i]), model, serial);
      }
      const auto due = std::ranges::find(groups, i, &Candidate::time);
      if (due == groups.end()) continue;
      for (const int root : due->roots) {
        for (const Op& store : fuser.spills(root))
          out.push_back({.kind = Alloc{}, .results = {store.as<Store>()->target.value}});
      }
      Index cycles;
      for (const int member : due->members()) cycles = cycles + rough_cycles(ops[member], target_);
      const Group group = fuser.group(*due);
      std::vector<Version> versions = choose_versions(function_, group, due->plans, model, target_);
      const std::string name = signature(group);
      const std::string key = text(name, " #", occurrences_[name]++);
      for (Version& version : versions) {
        const int number = steer(key + (version.is_few ? " few" : ""), group, version, model);
        if (options_.notes) options_.notes->back().members = describe_members(*due, ops, fuser);
        for (Op& op : launch(group, version, cycles)) out.emplace_back(std::move(op)).group = number;
      }
    }
    return out;
  }

  // Lets the options change the schedule, and see it. Gives the number of its note.
  int steer(const std::string& key, const Group& group, Version& version, const CostModel& model) {
    const ScheduleSpace space(function_, group, target_, true);
    const auto setting = options_.settings.find(key);
    const auto tuned =
        setting == options_.settings.end() ? std::nullopt : tuned_schedule(space, setting->second);
    if (tuned) version.schedule = *tuned;
    if (Exploration* exploration = options_.exploration; exploration && !exploration->ignored.contains(key)) {
      for (Proposal& proposal :
           propose(space, model.at(exploration->sizes, version.is_few), version.schedule))
        exploration->proposals.emplace_back(std::move(proposal)).key = key;
    }
    if (!options_.notes) return -1;
    options_.notes->push_back({.key = key,
                               .tiles = describe_tiles(space, version.schedule),
                               .products = describe_products(space, version.schedule),
                               .condition = version.condition,
                               .tuned = tuned.has_value()});
    return length(*options_.notes) - 1;
  }

  std::vector<Op> launch(const Group& group, const Version& version, const Index& cycles) {
    auto ops = tile_group(function_, group, AxisClasses(group), version.schedule, target_);
    if (!ops) internal_error("a chosen schedule cannot be built");
    Op& tasks = ops->back();
    if (version.chosen != 1 && target_.device) {
      for (Axis& axis : tasks.axes) axis.extent = version.known(axis.extent);
      return {Op{.kind = If{version.chosen}, .regions = {{.ops = std::move(*ops)}, {}}}};
    }
    if (version.chosen != 1) {  // the version that is not chosen has no tasks
      if (tasks.axes.empty()) tasks.axes.push_back(function_.new_axis("only", 1));
      tasks.axes[0].extent = tasks.axes[0].extent * version.chosen;
    }
    std::get<Launch>(tasks.kind).cycles = cycles * version.chosen;
    return std::move(group.serial || is_trivial(tasks, target_) ? tasks.regions[0].ops : *ops);
  }

  Function& function_;
  const Target& target_;
  const Options& options_;
  bool may_split_ = !target_.device || target_.device->has_threads;  // only threads have atomic counters
  std::map<std::string, int> occurrences_;                           // of each signature
  Values local_;
  std::map<Value, Value> homes_;  // the workspace that each tensor would take, if anything reads it
};

}  // namespace

void tile_and_fuse(Function& function, const Target& target, const Options& options) {
  function.workers = function.new_symbol("workers", {.low = 1});
  Lowering(function, target, options).lower(function.body, CostModel(function, target), false);
}

}  // namespace tilewright::passes
