#include "passes/tile_and_fuse.h"

#include <utility>

#include "passes/backend.h"
#include "passes/tiling/bands.h"
#include "passes/tiling/fusion.h"
#include "passes/tiling/notes.h"
#include "passes/tiling/serial.h"
#include "passes/tiling/tiler.h"
#include "passes/tiling/tuning.h"
#include "passes/tiling/versions.h"
#include "passes/tiling/workspace_layout.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// An estimate of the work in a region of Tile IR, free of the symbols that the region defines.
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
    const auto iterations = op.is<If>() ? 1 : op.axes.empty() ? std::nullopt : op.axes[0].extent.constant();
    for (const Region& inner : op.regions) {
      const int64_t each = guess_cycles(inner, target);
      cycles += iterations ? each * std::min(*iterations, kMost) : each + kUnknown;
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

// Whether a launch only stores a few items, so that the calling code can do that without tasks.
bool is_trivial(const Op& launch, const Target& target) {
  const int64_t most = traits_of(target).most_items_on_host;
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

Index cycles_of_band(const Index& cycles, const BandLoop& loop) {
  if (as_symbol(loop.extent) != nullptr) {
    Substitution fewer;
    fewer.set(loop.extent, loop.band.count);
    return fewer(cycles);
  }
  return (floor_div(cycles, max(loop.extent, 1)) + 1) * loop.band.count;
}

class Lowering {
 public:
  Lowering(Function& function, const Target& target, const Options& options, const Values& between_layers)
      : function_(function),
        target_(target),
        backend_(*target.backend),
        options_(options),
        between_layers_(between_layers),
        given_(function),
        planner_(function, options.searches) {
    Values needed;
    walk(function.body, [&](const Op& op) {
      if (op.is<Validate>()) needed.insert(op.results[0]);
      for (const Value& value : arrays_read(op)) needed.insert(value);
    });
    for (const Value& value : needed) {
      if (value->space == Space::Tensor)
        workspaces_[value] = function.new_buffer(value->name, value->dtype, value->shape);
    }
    if (!backend_.traits.merges_axes) return;
    for (const auto& [tensor, innermost] : choose_innermost(function, target)) {
      if (workspaces_.contains(tensor))
        workspaces_[tensor]->strides = dense_strides(tensor->shape, innermost);
    }
  }

  // A `serial` region is part of a task.
  void lower(Region& region, const CostModel& model, bool serial) {
    region.ops = launch_groups(region.ops, model, serial);
    if (serial) backend_.finish_serial(function_, region.ops, target_);
  }

 private:
  void note_buffers(const Op& task) {
    walk(task.regions[0], [&](const Op& op) {
      for (const Value& result : op.results)
        local_.insert(workspaces_.contains(result) ? workspaces_[result] : result);
    });
  }

  void lower_control(Op& op, const CostModel& model, bool serial) {
    if (auto* let = std::get_if<Let>(&op.kind)) let->value = lookups_from_memory(workspaces_)(let->value);
    const bool becomes_task = !serial && op.is<Loop>() && has_small_iterations(op, target_);
    const bool is_parallel = op.is<Loop>() && op.as<Loop>()->parallel;
    bool is_brief = becomes_task;
    if (becomes_task) {
      note_buffers(op);
      walk(op.regions[0], [&](const Op& inner) { is_brief = is_brief && !inner.is<Loop>(); });
    }
    const int64_t iterations = is_parallel ? op.axes[0].extent.constant().value_or(1) : 1;
    for (Region& inner : op.regions) lower(inner, model.within(iterations), serial || becomes_task);
    if (is_parallel) {
      const Index& count = op.axes[0].extent;
      Index cycles = count * guess_cycles(op.regions[0], target_);
      if (is_brief) {
        // Enough to wake the workers for a few iterations, and to hand out many of them in batches.
        const int64_t most = backend_.traits.most_serial_cycles;
        cycles = min(cycles, min(count, 64) * most + count * (most / 64));
      }
      op.kind = Launch{.cycles = cycles, .nests = !becomes_task};
    } else if (becomes_task && has_tiles(op.regions[0])) {
      Op task{.regions = {{}}, .location = op.location, .label = op.label};
      task.regions[0].ops.push_back(std::move(op));
      task.kind = Launch{.cycles = guess_cycles(task.regions[0], target_)};
      op = std::move(task);
    }
  }

  // Where tasks cannot launch others, the iterations of a parallel loop become an axis of each launch in it
  // or, failing that, run one after another.
  std::vector<Op> lower_without_nesting(Op loop, const CostModel& model) {
    // Reductions are split only if the iterations may be too few to keep the cores busy.
    for (const bool splits : {true, false}) {
      if (splits && (!may_split_ || shares_grid_ || loop.axes[0].extent.constant())) continue;
      Op trial = loop;
      const bool could_split = std::exchange(may_split_, splits);
      const bool shared_grid = std::exchange(shares_grid_, true);
      lower_control(trial, model, false);
      std::tie(may_split_, shares_grid_) = std::pair(could_split, shared_grid);
      if (!trial.as<Launch>()->nests) return {std::move(trial)};
      if (auto launches = backend_.flatten(function_, loop, trial, target_)) return std::move(*launches);
    }
    loop.kind = Loop{};
    lower(loop.regions[0], model, false);
    return {std::move(loop)};
  }

  // What is known of a step before it is tiled.
  struct Prepared {
    std::vector<Op> ops;  // the Tile IR of a step that is not a group
    Index cycles;
    std::vector<int> notes;  // for each version
  };

  std::vector<Op> launch_groups(const std::vector<Op>& ops, const CostModel& model, bool serial) {
    const Group common{.workspaces = &workspaces_,
                       .serial = serial,
                       .may_split = may_split_,
                       .shares_grid = shares_grid_,
                       .local = serial ? &local_ : nullptr};
    Fuser fuser(function_, ops, common, model, given_, planner_);
    std::vector<const Candidate*> groups(ops.size());  // indexed by the position at which each runs
    for (const Candidate* group : fuser.choose_groups(between_layers_)) groups[group->time()] = group;

    std::vector<Step> steps;
    std::vector<Prepared> prepared;
    for (int i = 0; i < length(ops); ++i) {
      if (!ops[i].is_primitive()) {
        steps.push_back({&ops[i], common});
        prepared.push_back({lower_other(ops[i], model, serial)});
      } else if (groups[i] != nullptr) {
        prepared.push_back(prepare(steps.emplace_back(), *groups[i], ops, fuser, model));
      }
    }
    const bool has_bands = !serial && backend_.traits.avoids_large_workspace;
    return launch_steps(steps, prepared,
                        has_bands ? plan_bands(function_, steps, model) : std::vector<BandLoop>{});
  }

  std::vector<Op> lower_other(Op op, const CostModel& model, bool serial) {
    if (!backend_.traits.nests_launches && op.is<Loop>() && op.as<Loop>()->parallel)
      return lower_without_nesting(std::move(op), model);
    lower_control(op, model, serial);
    return {std::move(op)};
  }

  Prepared prepare(Step& step, const Candidate& chosen, const std::vector<Op>& ops, const Fuser& fuser,
                   const CostModel& model) {
    step.group = fuser.group(chosen);
    step.versions =
        make_versions(step.group, chosen.plans, planner_.crossover(step.group, model, chosen.plans));
    for (const int root : chosen.roots) {
      for (const Op& store : fuser.spills(root)) step.workspaces.push_back(store.as<Store>()->target.value);
    }
    Prepared prepared;
    for (const int member : chosen.members())
      prepared.cycles = prepared.cycles + rough_cycles(ops[member], target_);
    const std::string name = signature(step.group);
    const std::string key = text(name, " #", occurrences_[name]++);
    for (Version& version : step.versions) {
      prepared.notes.push_back(steer(key + (version.is_few ? " few" : ""), step.group, version, model));
      if (options_.notes) options_.notes->back().members = describe_members(chosen, ops, fuser);
    }
    return prepared;
  }

  std::vector<Op> launch_steps(std::vector<Step>& steps, std::vector<Prepared>& prepared,
                               const std::vector<BandLoop>& loops) {
    std::vector<const BandLoop*> loop_of(steps.size());
    for (const BandLoop& loop : loops) {
      for (const int step : loop.steps) loop_of[step] = &loop;
    }
    std::vector<Op> out;
    const auto allocate = [&](int step) {
      for (const Value& workspace : steps[step].workspaces)
        out.push_back({.kind = Alloc{}, .results = {workspace}});
    };
    const auto launch_into = [&](std::vector<Op>& ops, int step) {
      std::ranges::move(prepared[step].ops, std::back_inserter(ops));
      for (size_t v = 0; v < steps[step].versions.size(); ++v) {
        for (Op& op : launch(steps[step].group, steps[step].versions[v], prepared[step].cycles))
          ops.emplace_back(std::move(op)).group = prepared[step].notes[v];
      }
    };
    for (int step = 0; step < length(steps); ++step) {
      const BandLoop* loop = loop_of[step];
      if (loop == nullptr) {
        allocate(step);
        launch_into(out, step);
      } else if (step == loop->steps.back()) {
        Op bands = open_band(function_, *loop);
        for (const int member : loop->steps) {
          allocate(member);
          steps[member].group.band = &loop->band;
          Index& cycles = prepared[member].cycles;
          cycles = cycles_of_band(cycles, *loop);
          launch_into(bands.regions[0].ops, member);
          for (const int note : options_.notes ? prepared[member].notes : std::vector<int>{})
            (*options_.notes)[note].band = loop->band.rows;
        }
        out.push_back(std::move(bands));
      }
    }
    return out;
  }

  // Lets the options override and observe the schedule. Returns the number of its note.
  int steer(const std::string& key, const Group& group, Version& version, const CostModel& model) {
    if (options_.settings.empty() && !options_.exploration && !options_.notes) return -1;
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
                               .masks = describe_masks(space, version.schedule),
                               .condition = version.condition,
                               .tuned = tuned.has_value()});
    return length(*options_.notes) - 1;
  }

  std::vector<Op> launch(const Group& group, const Version& version, const Index& cycles) {
    auto [ops, obstacle] = tile_group(function_, group, GroupFacts(group), version.schedule, target_);
    expect(!ops.empty(), "a chosen schedule cannot be built: ", obstacle);
    std::get<Launch>(ops.back().kind).cycles = cycles;
    if (version.chosen != 1) {
      backend_.guard(function_, ops, version);
    } else if (group.serial || (group.band == nullptr && is_trivial(ops.back(), target_))) {
      return std::move(ops.back().regions[0].ops);
    }
    return std::move(ops);
  }

  Function& function_;
  const Target& target_;
  const Backend& backend_;
  const Options& options_;
  const Values& between_layers_;
  Given given_;
  Planner planner_;
  bool may_split_ = backend_.traits.splits_reductions;
  bool shares_grid_ = false;
  std::map<std::string, int> occurrences_;  // of each signature
  Values local_;
  std::map<Value, Value> workspaces_;  // the workspace that each tensor would take, if anything reads it
};

}  // namespace

void tile_and_fuse(Function& function, const Target& target, const Options& options,
                   const Values& between_layers) {
  function.workers = function.new_symbol("workers", {.low = 1});
  Lowering(function, target, options, between_layers)
      .lower(function.body, CostModel(function, target), false);
}

}  // namespace tilewright::passes
