#include "backends/device/boxes.h"

#include "support/support.h"

namespace tilewright::device {

using namespace ir;

namespace {

// Whether a block falls short of `size` only at the `end` of its axis.
bool ends_with(const Region& task, const Index& origin, const Index& extent, int64_t size, const Index& end) {
  bool found = origin + extent == end;
  walk(task, [&](const Op& op) {
    const auto* let = op.as<Let>();
    found = found || (let != nullptr && let->symbol == extent && let->value == min(size, end - origin));
  });
  return found;
}

}  // namespace

std::optional<std::vector<Side>> box_of(const Op& op, const Placement& placement) {
  if (!placement.is_fetch(op)) return std::nullopt;
  const Element& source = *op.operands[0].as_element();
  const Nest nest = placement.nest(op);
  std::vector<Side> sides;
  size_t next = 0;
  for (int d = 0; d < source.value->rank(); ++d) {
    const Index& at = source.at[d];
    const auto moves = [&](int a) { return depends_on(at, op.axes[a].var); };
    if (has_lookup(at)) return std::nullopt;
    if (std::ranges::none_of(nest.axes, moves)) {
      sides.push_back({at});
      continue;
    }
    if (next == nest.axes.size() || std::ranges::count_if(nest.axes, moves) > 1) return std::nullopt;
    const Axis& axis = op.axes[nest.axes[next]];
    const int64_t size = nest.sizes[next];
    const Index origin = at - axis.var;
    const bool must_be_zero =
        contains(placement.allocations.at(op.results[0]).depths, nest.axes[next++]) && axis.extent != size;
    if (depends_on(origin, axis.var) ||
        (must_be_zero && !ends_with(placement.task, origin, axis.extent, size, source.value->shape[d])))
      return std::nullopt;
    sides.push_back({origin, size});
  }
  const bool is_along_rows = !sides.empty() && sides.back().size > 0;
  return next == nest.axes.size() && is_along_rows ? std::optional(sides) : std::nullopt;
}

bool suits_copy_engine(const Op& op, const Placement& placement) {
  constexpr int64_t kAlignment = 16;
  constexpr int64_t kMostRows = 256;
  constexpr int kMostAxes = 5;
  const std::optional<std::vector<Side>> sides = box_of(op, placement);
  if (!sides) return false;
  const ir::Array& source = *op.operands[0].as_element()->value;
  const auto is_aligned = [&](const Index& items) {
    return floor_mod(items * item_size(source.dtype), kAlignment) == 0;
  };
  return source.rank() <= kMostAxes && placement.allocations.at(op.results[0]).shape[0] <= kMostRows &&
         std::all_of(source.shape.begin() + 1, source.shape.end(),
                     [](const Index& size) { return size.constant().has_value(); }) &&
         is_aligned(source.shape.back()) && is_aligned(sides->back().origin);
}

}  // namespace tilewright::device
