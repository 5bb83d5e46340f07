#include "backends/device/backend.h"

#include <bit>

#include "backends/device/distribute.h"
#include "backends/device/estimate.h"
#include "backends/device/offload_scalars.h"
#include "backends/device/products.h"
#include "backends/device/select_instructions.h"
#include "backends/device/share_operands.h"
#include "backends/device/tidy.h"
#include "backends/device/tilelang/emit.h"
#include "backends/device/verify_plan.h"
#include "ir/access.h"
#include "passes/tiling/versions.h"
#include "support/support.h"

namespace tilewright::device {

using namespace ir;
using namespace passes;

namespace {

Traits describe(const Device& device) {
  return {
      .stores_float64 = contains(device.stored, DType::Float64),
      .has_dynamic_tiles = false,
      .nests_launches = false,
      .splits_reductions = device.has_threads,
      .has_one_reduced_axis = true,
      .decodes_products = false,
      .merges_axes = false,
      .reads_masks = false,
      .sorts_in_passes = device.has_threads,
      .scans_rows = true,
      .sums_blocks_in_float64 = false,
      .transposes_gathers = false,
      .orders_apart = device.has_threads,
      .relaxes_softmax = true,
      .shortens_masked_loops = true,
      .bounds_block_numbers = true,
      .copies_loop_state = true,
      .most_items_on_host = 1,
      // Its cores are wider than a CPU's and its launches dearer, but they have less room.
      .most_serial_cycles = 1'024'000,
      .most_serial_items = 1 << 13,
      .most_band_bytes = device.has_threads ? 200 << 10 : 0,
      .most_blocks_in_task = device.has_threads ? 16 : 0,
      // A GPU's plans for one row and for thousands lose much by a compromise, and one of them serves dozens.
      .weight_of_dozens = device.has_threads ? 0.2 : 1,
      // Its cost model is coarser, and its memory is fast.
      .fusion_tolerance = 1.2,
      .avoids_large_workspace = false,
      .search_stride = 1,
      .takes_hints = false,
      .spreads_tasks = false};
}

}  // namespace

const Device& device_of(const Target& target) {
  return static_cast<const Accelerator&>(*target.backend).device;
}

Accelerator::Accelerator(Device description)
    : Backend(describe(description)), device(std::move(description)) {}

std::span<const Form* const> Accelerator::forms() const { return product_forms(); }

// Powers of two, and then the whole.
std::vector<int64_t> Accelerator::block_sizes(int64_t longest) const {
  const int64_t largest = std::min<int64_t>(longest, 1 << 14);
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < largest; size *= 2) sizes.push_back(size);
  sizes.push_back(largest);
  return sizes;
}

// Threads select slowly for any k. The list needs two places for itself, and should gain k / 2 items at least
// between selections.
int64_t Accelerator::shortlist_size(int64_t k, int64_t block) const {
  constexpr uint64_t kLongest = 8192;
  const uint64_t size =
      std::bit_ceil(static_cast<uint64_t>(k + k / 2 + 2) + std::bit_ceil(static_cast<uint64_t>(block)));
  return device.has_threads && size <= kLongest ? static_cast<int64_t>(size) : 0;
}

// Its products and sorts take few axes, so most tiles of many axes cannot be built at all.
std::vector<Choice> Accelerator::starts(const ScheduleSpace& space) const {
  const int plain = length(forms()) - 1;
  const std::vector<Axis>& stored = space.group.stores[0]->axes;
  std::vector<Choice> all;
  for (int form = 0; form <= (space.contractions.empty() ? 0 : plain); ++form) {
    const Choice usual = space.adopt({}, form);
    Choice point = usual;
    for (size_t k = 0; k < space.knobs.size(); ++k)
      point.sizes[k] = space.knobs[k].stored ? 0 : space.knobs[k].nearest(64);
    const auto with = [&](Choice choice, const Axis& axis) {
      choice.sizes[space.knob_of(axis)] = usual.sizes[space.knob_of(axis)];
      return choice;
    };
    if (form == 0 || form == plain || stored.empty()) all.push_back(point);
    for (const Axis& rows : stored) {
      Choice& start = all.emplace_back(with(with(point, stored.back()), rows));
      if (!device.has_threads || form == plain || space.contractions.empty()) continue;
      // A GPU's best tiles are the largest that fit, and a search finds its way down more easily than up.
      for (size_t k = 0; k < space.knobs.size(); ++k) {
        const Knob& knob = space.knobs[k];
        const bool is_short = knob.sizes.back() < 1024;
        if (!knob.stored || start.sizes[k] > 0)
          start.sizes[k] = knob.nearest(is_short ? 1024 : knob.stored ? 128 : 64);
      }
      start.sizes[space.knob_of(rows)] = space.knobs[space.knob_of(rows)].nearest(128);
    }
  }
  if (!device.has_threads) {  // where every instruction takes few axes
    all.push_back(space.adopt({}, plain));
    std::ranges::fill(all.back().sizes, 0);
  }
  return all;
}

double Accelerator::estimate(std::span<const Op> ops, std::vector<int64_t> values,
                             const Target& target) const {
  return device::estimate(ops, std::move(values), target);
}

void Accelerator::check(const Function& function, const Target& target) const {
  verify_expressible(function, target);
}

Element Accelerator::row(TaskBuilder& task, const Op& reader, const Expr& operand) const {
  if (!std::ranges::all_of(reader.axes, [](const Axis& a) { return a.role == Role::Ordered || is_unit(a); }))
    throw Unschedulable("a task can sort, scan or select from only one row");
  return staged(task, reader, operand, {reader.lane});
}

void Accelerator::finish_task(Function& function, Op& launch, const Group& group, const Schedule& schedule,
                              const Target& target) const {
  if (device.has_threads) share_operands(launch.regions[0]);
  tidy(launch.regions[0]);
  if (device.has_threads) return;
  Effects effects = effects_of(launch);
  effects.reads.merge(effects.writes);
  Values& local = effects.reads;
  std::erase_if(local, [&](const Value& x) { return group.local == nullptr || !group.local->contains(x); });
  std::get<Launch>(launch.kind).residents.assign(local.begin(), local.end());
  const auto uses_matrix_core = [](const auto& entry) { return entry.second->stages_operands(); };
  if (group.serial && std::ranges::any_of(schedule.forms, uses_matrix_core))
    throw Unschedulable("the matrix core cannot follow the control flow of a task that has buffers");
  if (!select_instructions(function, launch.regions[0], local, target))
    throw Unschedulable("a tile has more axes than the instructions take");
}

void Accelerator::guard(Function& /*function*/, std::vector<Op>& ops, const Version& version) const {
  // A grid may be made as large as its bound, so that bound should be tight.
  for (Axis& axis : ops.back().axes) axis.extent = version.known(axis.extent);
  Op branch{.kind = If{version.chosen}, .regions = {{.ops = std::move(ops)}, {}}};
  ops = {std::move(branch)};
}

std::optional<std::vector<Op>> Accelerator::flatten(Function& function, const Op& loop, const Op& launch,
                                                    const Target& target) const {
  return distribute(function, launch, device.has_threads ? find_own_rows(loop) : std::nullopt, target.cores);
}

// TileLang lays out its memories, and its launches run in order.
void Accelerator::finish(Function& function, const Target& target,
                         const std::function<void(std::string_view)>& done) const {
  offload_scalars(function, device.has_threads);
  done("offload_scalars");
  verify_plan(function, target);
}

std::string Accelerator::emit(const Function& function, const runtime::Signature& signature,
                              const Target& target) const {
  return tilelang::emit(function, signature, target);
}

}  // namespace tilewright::device
