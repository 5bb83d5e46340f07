#include "passes/tiling/serial.h"

#include "passes/backend.h"
#include "passes/tiling/cost.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// `room` is what is left for tensors whose sizes are bounded but not constant.
bool is_small(const Region& region, const Target& target, double& room) {
  Index cycles;
  for (const Op& op : region.ops) {
    const auto is_known = [&](const Axis& axis) {
      return axis.extent.constant() || bounds(axis.extent).high <= kLongestSerialAxis ||
             (traits_of(target).most_band_bytes > 0 && provably_at_most(axis.extent, kLongestSerialAxis));
    };
    if (op.is_primitive() && !std::ranges::all_of(op.axes, is_known)) return false;
    if (op.is<Loop>() && op.as<Loop>()->parallel) return false;
    const int64_t items = traits_of(target).most_serial_items + 1;
    if (op.is<Alloc>() && product(op.results[0]->shape).constant().value_or(items) >= items) return false;
    if (!traits_of(target).has_dynamic_tiles && op.is_primitive() && !op.is<Store>()) {
      const std::optional<int64_t> count = product(op.result_shape()).constant();
      for (const Value& result : op.results) room -= count ? 0 : most_bytes(*result);
      if (count.value_or(0) >= items || room < 0) return false;
    }
    if (!std::ranges::all_of(op.regions, [&](const Region& inner) { return is_small(inner, target, room); }))
      return false;
    cycles = cycles + rough_cycles(op, target);
  }
  return provably_at_most(cycles, traits_of(target).most_serial_cycles);
}

}  // namespace

double most_bytes(const ir::Array& array) {
  double bytes = item_size(array.dtype);
  for (const Index& size : array.shape) {
    if (!size.constant() && !provably_at_most(size, kLongestSerialAxis))
      return std::numeric_limits<double>::infinity();
    bytes *= static_cast<double>(bounds(size).high);
  }
  return bytes;
}

bool has_small_iterations(const Op& loop, const Target& target) {
  auto room = static_cast<double>(traits_of(target).most_band_bytes);
  return is_small(loop.regions[0], target, room);
}

}  // namespace tilewright::passes
