// Which loops fetch their products' operands ahead of time, how far ahead, and who does the fetching.
#include "backends/device/boxes.h"
#include "backends/device/whole_blocks.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

// What one iteration fetches, or 0 if the loop cannot do that ahead.
int64_t fetched_bytes(const Op& loop, const Placement& placement) {
  if (!loop.is<Loop>() || loop.axes.empty() || provably_at_most(loop.axes[0].extent, 1)) return 0;
  int64_t bytes = 0;
  for (const Op& op : loop.regions[0].ops) {
    if (!op.regions.empty() || op.is<Check>() || op.is<Break>()) return 0;
    if (placement.is_fetch(op))
      bytes += placement.allocations.at(op.results[0]).items() * item_size(op.results[0]->dtype);
  }
  // A loop that the user wrote may read what its last iteration stored.
  const Effects effects = effects_of(loop);
  return intersect(effects.reads, effects.writes) ? 0 : bytes;
}

// TileLang sorts what comes before the loop into the work of the two kinds of warp. It is given only scalar
// code, fills and boxes to sort.
bool leads_simply_to(const Op& loop, const Region& region, const Placement& placement) {
  for (const Op& op : region.ops) {
    if (&op == &loop) return true;
    if (op.is<If>() && op.regions[1].ops.empty() && leads_simply_to(loop, op.regions[0], placement))
      return &op == &region.ops.back();
    const bool is_in_registers = op.is<Map>() && placement.find(op.results[0])->memory == Memory::Registers;
    if (!op.is<Let>() && !op.is<Check>() && !is_in_registers && !suits_copy_engine(op, placement))
      return false;
  }
  return false;
}

bool suits_copy_warps(const Op& loop, const Placement& placement) {
  constexpr int kTwoWarpGroups = 256;
  constexpr int64_t kWarpGroupRows = 64;
  const auto is_wide = [&](const Op* product) {
    return placement.allocations.at(product->results[0]).shape[0] >= kWarpGroupRows;
  };
  const auto suits = [&](const Op& op) {
    if (placement.is_fetch(op)) return suits_copy_engine(op, placement);
    return !op.is<Map>() || placement.find(op.results[0])->memory == Memory::Registers;
  };
  return placement.threads == kTwoWarpGroups && std::ranges::all_of(placement.products, is_wide) &&
         std::ranges::all_of(loop.regions[0].ops, suits) && leads_simply_to(loop, placement.task, placement);
}

// Left alone, two warp groups fall into step, and the tensor cores idle while both compute. But a group that
// has the turn must never wait for the other.
bool suits_turns(const Op& loop, const Placement& placement) {
  const std::vector<Op>& ops = loop.regions[0].ops;
  const auto is_product = [](const Op& op) { return op.is<Contract>(); };
  const auto is_shared = [&](const Value& x) {
    return placement.find(x) != nullptr && placement.find(x)->memory == Memory::Shared;
  };
  const auto keeps_to_warps = [&](const Op& op) {
    if (op.is<Contract>()) return !is_shared(op.results[0]);
    return placement.is_fetch(op) || ((op.is<Let>() || has_whole_version(op, placement)) &&
                                      std::ranges::none_of(arrays_read(op), is_shared));
  };
  const auto first = std::ranges::find_if(ops, is_product);
  return placement.products.size() == 2 && std::ranges::count_if(ops, is_product) == 2 &&
         placement.warps_own_rows() &&
         std::any_of(first, ops.end(), [](const Op& op) { return op.is<Reduce>(); }) &&
         std::ranges::all_of(ops, keeps_to_warps);
}

}  // namespace

void choose_pipelines(Placement& placement) {
  constexpr int kMostStages = 4;
  constexpr int64_t kBarrierBytes = 1024;
  std::vector<std::pair<const Op*, int64_t>> loops;
  walk(placement.task, [&](const Op& op) {
    if (const int64_t bytes = fetched_bytes(op, placement)) loops.emplace_back(&op, bytes);
  });
  int64_t& shared = placement.bytes[Memory::Shared];
  const int64_t room = placement.device.bytes[Memory::Shared];
  for (const auto& [loop, fetched] : loops) {
    if (shared + fetched > room) continue;
    shared += fetched;
    if (loops.size() == 1 && shared + kBarrierBytes <= room && suits_copy_warps(*loop, placement)) {
      placement.has_copy_warps = true;
      placement.takes_turns = suits_turns(*loop, placement);
      shared += kBarrierBytes;
    }
    // Further stages may take only memory that no other task could use.
    const int with_two = placement.resident();
    int& stages = placement.pipelines[loop] = 2;
    for (; stages < kMostStages && !provably_at_most(loop->axes[0].extent, stages); ++stages) {
      shared += fetched;
      if (shared <= room && placement.resident() == with_two) continue;
      shared -= fetched;
      break;
    }
  }
}

}  // namespace tilewright::device
