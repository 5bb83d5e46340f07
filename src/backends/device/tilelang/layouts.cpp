#include "backends/device/tilelang/layouts.h"

#include <bit>

#include "backends/device/tilelang/wide_accesses.h"
#include "ir/access.h"
#include "support/support.h"

namespace tilewright::tilelang {

using namespace ir;

Layouts::Layouts(const device::Placement& placement) : threads_(placement.threads) {
  if (!placement.products.empty()) return;
  walk(placement.task, [&](const Op& op) {
    if (!op.is_primitive()) return;
    const device::Nest nest = placement.nest(op);
    if (nest.axes.size() < 2 || nest.points() < threads_ ||
        !std::has_single_bit(static_cast<uint64_t>(nest.points())))
      return;
    Uses& uses = uses_[nest.sizes];
    const Axis& first = op.axes[nest.axes.front()];
    const Axis& last = op.axes[nest.axes.back()];
    uses.sums_rows = uses.sums_rows || last.role == Role::Reduced;
    std::vector<const Element*> elements = op.elements();
    if (op.is<Store>()) elements.push_back(&op.as<Store>()->target);
    for (const Element* element : elements) {
      if (const device::Allocation* tile = placement.find(element->value)) {
        const bool is_state =
            placement.local.contains(element->value) && tile->memory == device::Memory::Registers;
        if (is_state && tile->shape.size() == 2 && first.role == Role::Reduced)
          uses.sums_columns_of_state = true;
      } else if (!element->at.empty() && depends_on(element->at.back(), last.var)) {
        const int64_t run = run_length(*element, op, nest, placement);
        if (run > uses.run)
          std::tie(uses.run, uses.item_bytes) = std::pair(run, item_size(element->value->dtype));
      }
    }
  });
}

std::string Layouts::of(const std::vector<int64_t>& sizes) const {
  constexpr int64_t kWarp = 32;
  constexpr int64_t kLineBytes = 128;
  const auto found = uses_.find(sizes);
  if (found == uses_.end()) return "";
  const Uses& uses = found->second;
  const int64_t points = device::Nest{.sizes = sizes}.points();
  const int64_t width = sizes.back();
  if (uses.sums_columns_of_state && !uses.sums_rows && points >= 16 * threads_ && width * 16 >= threads_)
    return text("_by_columns((", join(sizes), "), threads=", threads_, ")");
  const int64_t run = std::min({uses.run > 0 ? uses.run : 4, width, points / threads_});
  int64_t lanes = std::min(width / run, threads_);
  // The fewer threads share a row, the quicker they sum it. In one warp they need no barrier.
  if (const int64_t fewest = ceil_div(threads_ * width, points); uses.sums_rows && fewest <= kWarp)
    lanes = std::min(lanes, std::clamp(kLineBytes / (run * uses.item_bytes), fewest, kWarp));
  return text("_by_rows((", join(sizes), "), threads=", threads_, ", lanes=", lanes, ", run=", run, ")");
}

}  // namespace tilewright::tilelang
