#include "passes/tiling/serial.h"

#include "passes/backend.h"
#include "passes/tiling/cost.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

bool is_small(const Region& region, const Target& target) {
  Index cycles;
  for (const Op& op : region.ops) {
    const auto is_constant = [](const Axis& axis) { return axis.extent.constant().has_value(); };
    if (op.is_primitive() && !std::ranges::all_of(op.axes, is_constant)) return false;
    if (op.is<Loop>() && op.as<Loop>()->parallel) return false;
    const int64_t items = traits_of(target).most_serial_items + 1;
    if (op.is<Alloc>() && product(op.results[0]->shape).constant().value_or(items) >= items) return false;
    if (!traits_of(target).has_dynamic_tiles && op.is_primitive() && !op.is<Store>() &&
        !provably_at_most(product(op.result_shape()), items - 1))
      return false;
    if (!std::ranges::all_of(op.regions, [&](const Region& inner) { return is_small(inner, target); }))
      return false;
    cycles = cycles + rough_cycles(op, target);
  }
  return provably_at_most(cycles, traits_of(target).most_serial_cycles);
}

}  // namespace

bool has_small_iterations(const Op& loop, const Target& target) { return is_small(loop.regions[0], target); }

}  // namespace tilewright::passes
