// Operations that move a tensor along its axes, and fill the ends. Each axis is one Concat, whose pieces read
// the tensor in place. So the bulk is a plain copy, and only the ends pay for their index arithmetic.
#include "frontend/nest.h"
#include "frontend/types.h"
#include "frontend/view.h"

namespace tilewright {

using namespace frontend;

namespace {

enum class PadMode : uint8_t { Constant, Edge, Reflect, Symmetric, Wrap };

PadMode pad_mode(const Operation& op, std::string_view name) {
  constexpr std::array<std::string_view, 5> kNames{"constant", "edge", "reflect", "symmetric", "wrap"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) op.fail("mode must be one of ", join(kNames), ", not \"", name, '"');
  return static_cast<PadMode>(found - kNames.begin());
}

// The item that padding repeats, `distance` places beyond an end of the axis. Both count from 0 at that end:
// the distance outward, up to `width`, and the result inward.
Index repeated_item(PadMode mode, const Index& distance, const Index& width, const Index& size) {
  if (mode == PadMode::Edge) return 0;
  if (mode == PadMode::Wrap) {
    return size - 1 - (ir::provably_at_most(width, size) ? distance : floor_mod(distance, max(size, 1)));
  }
  const int skipped = mode == PadMode::Reflect ? 1 : 0;
  if (ir::provably_at_most(width + skipped, size)) return distance + skipped;
  const Index period = max(2 * (size - skipped), 1);
  const Index phase = floor_mod(distance + skipped, period);
  return min(phase, period - phase - (1 - skipped));
}

Item read_along(Nest& nest, const Tensor& x, int axis, const Index& position) {
  std::vector<Index> point = nest.point();
  point[axis] = position;
  return nest.read(x, x.dtype(), point);
}

struct Stretch {
  Index end;
  std::function<Item(Nest&, const Index&)> item;  // at a position of the result
};

// Like x, but along one axis it is these stretches, one after another.
Tensor from_stretches(const Operation& op, const Tensor& x, int axis, const std::vector<Stretch>& stretches) {
  Dims result = dims(x);
  if (result[axis].size != stretches.back().end) result[axis] = {stretches.back().end};
  Nest nest(op, result);
  std::vector<Index> cuts = {0};
  std::vector<Item> items;
  for (const Stretch& stretch : stretches) {
    if (stretch.end == cuts.back()) continue;
    cuts.push_back(stretch.end);
    items.push_back(stretch.item(nest, nest.point()[axis]));
  }
  return items.size() == 1 ? nest.map(items[0]) : nest.emit(ir::Concat{axis, cuts}, items, x.dtype());
}

Tensor pad_axis(const Operation& op, const Tensor& x, int axis, const Padding& padding, PadMode mode) {
  const Index size = dims(x)[axis].size;
  const Index before = op.size(padding.before);
  const Index after = op.size(padding.after);
  if (before == 0 && after == 0) return x;
  op.limit({before});
  op.limit({after});
  if (mode != PadMode::Constant) {
    op.require(min(before + after, 1) - size,
               say("axis ", axis, " of ", x, " is empty, so it can be padded only with a constant"));
  }
  const auto head = [&](Nest& nest, const Index& i) {
    if (mode == PadMode::Constant) return nest.read(padding.value_before, x.dtype());
    return read_along(nest, x, axis, repeated_item(mode, before - 1 - i, before, size));
  };
  const auto bulk = [&](Nest& nest, const Index& i) { return read_along(nest, x, axis, i - before); };
  const auto tail = [&](Nest& nest, const Index& i) {
    if (mode == PadMode::Constant) return nest.read(padding.value_after, x.dtype());
    return read_along(nest, x, axis, size - 1 - repeated_item(mode, i - before - size, after, size));
  };
  return from_stretches(op, x, axis, {{before, head}, {before + size, bulk}, {before + size + after, tail}});
}

Tensor roll_axis(const Operation& op, const Tensor& x, int axis, const Index& shift) {
  op.check(shift);
  const Index size = dims(x)[axis].size;
  const Index moved = size == 0 ? 0 : op.extent(floor_mod(shift, max(size, 1)), size);
  if (moved == 0) return x;
  const auto head = [&](Nest& nest, const Index& i) { return read_along(nest, x, axis, i + size - moved); };
  const auto tail = [&](Nest& nest, const Index& i) { return read_along(nest, x, axis, i - moved); };
  return from_stretches(op, x, axis, {{moved, head}, {size, tail}});
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<Padding>& axes, std::string_view mode) {
  std::vector<Tensor> operands = {x};
  for (const Padding& padding : axes)
    operands.insert(operands.end(), {padding.value_before, padding.value_after});
  const Operation op("pad", operands);
  const PadMode kind = pad_mode(op, mode);
  if (length(axes) != x.rank()) op.fail(x, " needs widths for ", x.rank(), " axes, not ", axes.size());
  for (const Tensor& value : std::span(operands).subspan(1)) {
    if (value.rank() > 0) op.fail("a constant must be a scalar, not ", value);
  }
  Tensor result = x;
  for (int axis = 0; axis < x.rank(); ++axis) result = pad_axis(op, result, axis, axes[axis], kind);
  return &handle(result) == &handle(x) ? copy(x) : result;
}

Tensor roll(const Tensor& x, const Index& shift, std::optional<int> axis) {
  const Operation op("roll", {x});
  const Along along(op, x, axis);
  const Tensor result = roll_axis(op, along.x, along.axis, shift);
  if (&handle(result) == &handle(along.x)) return copy(x);
  return axis ? result : copy(reshape(result, x.shape()));
}

}  // namespace tilewright
