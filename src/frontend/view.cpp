#include "frontend/view.h"

#include <numeric>

#include "frontend/nest.h"

namespace tilewright {
namespace frontend {

Tensor view(const Operation& op, const Tensor& x, const Dims& dims, const PointMap& source, Access access) {
  // A write through the view of a scalar must leave the scalar as it is.
  const Tensor viewed = handle(x).access == Access::Scalar ? materialize(op, x, {}, x.dtype()) : x;
  const Handle& base = handle(viewed);
  Handle result = op.new_handle(base.dtype, dims);
  result.at = base.element(source(result.vars)).at;
  result.access = base.access == Access::ReadOnly ? base.access : access;
  result.storage = base.storage;
  return TensorAccess::wrap(std::move(result));
}

Tensor rearrange(const Operation& op, const Tensor& x, const std::vector<int>& origins) {
  Dims arranged;
  for (const int origin : origins) arranged.push_back(origin < 0 ? Dimension{1} : dims(x)[origin]);
  return view(op, x, arranged, [&](const std::vector<Index>& point) {
    std::vector<Index> source(x.rank());
    for (int axis = 0; axis < length(origins); ++axis) {
      if (origins[axis] >= 0) source[origins[axis]] = point[axis];
    }
    return source;
  });
}

Tensor with_axes(const Operation& op, const Tensor& x, const std::vector<int>& axes) {
  std::vector<int> origins(x.rank() + axes.size());
  int next = 0;
  for (int axis = 0; axis < length(origins); ++axis) origins[axis] = contains(axes, axis) ? -1 : next++;
  return rearrange(op, x, origins);
}

Tensor broadcast_view(const Operation& op, const Tensor& x, const Dims& dims) {
  op.require_broadcast(x, dims);
  const auto last = [&](const std::vector<Index>& point) {
    return std::vector<Index>(point.end() - x.rank(), point.end());
  };
  return view(op, x, dims, last, Access::ReadOnly);
}

Tensor name_after(const Tensor& view, const Tensor& x, std::string_view suffix) {
  constexpr size_t kLongestUseful = 40;
  if (!x.name().empty() && x.name().size() < kLongestUseful) handle(view).name = text(x.name(), suffix);
  return view;
}

}  // namespace frontend

using namespace frontend;

Tensor Tensor::T() const { return transpose(*this); }

Tensor transpose(const Tensor& x, const Axes& axes) {
  const Operation op("transpose", {x});
  std::vector<int> origins = op.axes(axes, x.rank());
  if (length(origins) != x.rank()) op.fail(x, " needs ", x.rank(), " axes, not ", origins.size());
  if (!axes.list) std::ranges::reverse(origins);
  return name_after(rearrange(op, x, origins), x, axes.list ? text(".transpose(", join(origins), ")") : ".T");
}

Tensor swapaxes(const Tensor& x, int first, int second) {
  const Operation op("swapaxes", {x});
  std::vector<int> origins(x.rank());
  std::iota(origins.begin(), origins.end(), 0);
  std::swap(origins[op.axis(first, x.rank())], origins[op.axis(second, x.rank())]);
  return name_after(rearrange(op, x, origins), x, text(".swapaxes(", first, ", ", second, ")"));
}

Tensor squeeze(const Tensor& x, const Axes& axis) {
  const Operation op("squeeze", {x});
  const std::vector<int> chosen = op.axes(axis, x.rank());
  std::vector<int> kept;
  for (int i = 0; i < x.rank(); ++i) {
    const Dimension& dim = dims(x)[i];
    if (!axis.list && !dim.size.constant()) op.fail(x, " has a dynamic size, so say which axes to remove");
    if (axis.list ? contains(chosen, i) : dim.is_one()) {
      op.match(dim, {1}, say("axis ", i, " of ", x, " does not have size 1"));
    } else {
      kept.push_back(i);
    }
  }
  return rearrange(op, x, kept);
}

Tensor expand_dims(const Tensor& x, const Axes& axis) {
  const Operation op("expand_dims", {x});
  if (!axis.list) op.fail("it needs an axis");
  return with_axes(op, x, op.axes(axis, x.rank() + length(*axis.list)));
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const Operation op("broadcast_to", {x});
  return broadcast_view(op, x, op.dims(shape));
}

Tensor sliding_window_view(const Tensor& x, const Index& size, int axis, int64_t step, int64_t dilation) {
  constexpr int64_t kLongestStep = 1 << 30;
  const Operation op("sliding_window_view", {x});
  axis = op.axis(axis, x.rank());
  if (std::min(step, dilation) < 1 || std::max(step, dilation) > kLongestStep)
    op.fail("the step and the dilation must be from 1 to 2^30, not ", step, " and ", dilation);
  Dims windows = dims(x);
  const Index whole = windows[axis].size;
  const Index items = op.size(size);
  op.require(1 - items, say("a window must have at least one item, not ", items));
  const std::string apart = dilation > 1 ? text(" that are ", dilation, " apart") : "";
  op.require(items - 1 - floor_div(whole - 1, dilation),
             say("a window of ", items, " items", apart, " is longer than axis ", axis, " of ", x));
  const Index count = op.extent(floor_div(whole - (items - 1) * dilation - 1, step) + 1, whole);
  if (count != whole) windows[axis] = {count};
  windows.push_back({items});
  op.limit(sizes(windows));
  const auto source = [&](std::vector<Index> point) {
    point[axis] = point[axis] * step + point.back() * dilation;
    point.pop_back();
    return point;
  };
  return view(op, x, windows, source, Access::ReadOnly);
}

}  // namespace tilewright
