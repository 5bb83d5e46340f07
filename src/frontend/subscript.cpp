// Basic indexing.
#include "frontend/gather.h"
#include "frontend/scalar.h"
#include "frontend/view.h"

namespace tilewright {
namespace frontend {
namespace {

// The points start + step * i of one axis of the viewed tensor, where i runs along `axis` of the view.
struct Walk {
  Index start;
  int64_t step = 0;
  int axis = -1;
};

// Numbers beyond any size all behave alike. Bounding them keeps sums of them from overflowing.
int64_t bounded(int64_t value) {
  return std::clamp(value, -runtime::kMaxElements - 1, runtime::kMaxElements + 1);
}

// A bound of a slice, with a negative one counted from the end.
Index wrap_bound(const Operation& op, const Index& bound, const Index& size) {
  if (const auto constant = bound.constant()) return bounded(*constant) + (*constant < 0 ? size : 0);
  op.check(bound);
  // `size - 1` is negative only where there is nothing to wrap round.
  if (ir::provably_at_most(0, bound) || bound == size - 1) return min(bound, size);
  const Index is_negative = -max(min(bound, 0), -1);
  return min(max(bound + is_negative * size, -1), size);
}

// The start and the length. A start that NumPy would clamp from beyond the far end is left as it is: the
// slice is then empty, and the simpler expression serves every other size.
std::pair<Index, Index> resolve(const Operation& op, const Slice& slice, const Index& size) {
  const auto bound = [&](const std::optional<Index>& given, const Index& absent) {
    return given ? wrap_bound(op, *given, size) : absent;
  };
  const int64_t step = bounded(slice.step);
  if (step == 0) op.fail("the step of a slice cannot be 0");
  const Index start = step > 0 ? max(bound(slice.start, 0), 0) : min(bound(slice.start, size - 1), size - 1);
  const Index stop = step > 0 ? min(bound(slice.stop, size), size) : max(bound(slice.stop, -1), -1);
  const bool simple = op.graph()->known_at_call(start) || is_polynomial(start);
  const Index origin = simple ? op.shortened(start) : op.let("start", start, ir::bounds(start));
  // A length that is the same in every call must not be hidden by the origin's symbol.
  const auto length = [&](const Index& from) {
    return ceil_div(step > 0 ? stop - from : from - stop, std::abs(step));
  };
  return {origin, op.extent(length(op.graph()->known_at_call(length(start)) ? start : origin), size)};
}

Index position(const Operation& op, const Tensor& x, int axis, const Index& index) {
  op.check(index);
  const Index& size = dims(x)[axis].size;
  const Message otherwise = say("index ", index, " is out of range for axis ", axis, " of ", x);
  const auto constant = index.constant();
  Index wrapped = constant ? wrap_bound(op, index, size) : index;
  for (const Index& beyond : {-max(wrapped, -1), (constant ? wrapped : min(wrapped, size)) - size + 1}) {
    if (constant && op.graph()->known_at_call(size) &&
        (size.constant() || op.graph()->scopes().size() == 1)) {
      op.require(beyond, otherwise);
    } else {
      op.graph()->require(beyond, say(op.name(), ": ", otherwise), Raises::IndexError);
    }
  }
  return wrapped;
}

template <class Kind>
int count(const std::vector<Subscript>& subscripts) {
  return std::ranges::count_if(subscripts,
                               [](const Subscript& s) { return std::holds_alternative<Kind>(s); });
}

Tensor slice_axis(const Operation& op, const Tensor& x, int axis, const Index& start, const Index& size) {
  Dims part = dims(x);
  part[axis].size = size;
  return view(op, x, part, [&](std::vector<Index> point) {
    point[axis] = point[axis] + start;
    return point;
  });
}

}  // namespace

Tensor subscript(const Operation& op, const Tensor& x, const std::vector<Subscript>& subscripts) {
  const int indexed = count<Index>(subscripts) + count<IndexTensor>(subscripts) + count<Slice>(subscripts);
  if (indexed > x.rank()) op.fail(indexed, " indices are too many for ", x);
  if (count<Ellipsis>(subscripts) > 1) op.fail("an index can have only one ellipsis");

  Dims result;
  std::vector<Walk> walks;
  const auto take = [&](const Slice& slice) {
    const Dimension& dim = dims(x)[walks.size()];
    const auto [start, size] = resolve(op, slice, dim.size);
    walks.push_back({start, bounded(slice.step), length(result)});
    result.push_back({size, dim.name});
  };
  const auto take_whole = [&](int axes) {
    for (int i = 0; i < axes; ++i) {
      walks.push_back({0, 1, length(result)});
      result.push_back(dims(x)[walks.size() - 1]);
    }
  };
  const auto pick = [&](const Index& index) { walks.push_back({position(op, x, length(walks), index)}); };
  const auto pick_scalar = [&](const IndexTensor& scalar) {
    op.require_indices(scalar.tensor);
    pick(index_of(op, scalar.tensor));
  };
  for (const Subscript& item : subscripts) {
    std::visit(Match{pick, pick_scalar, take, [&](NewAxis) { result.push_back({1}); },
                     [&](Ellipsis) { take_whole(x.rank() - indexed); }},
               item);
  }
  take_whole(x.rank() - length(walks));

  const auto source = [&](const std::vector<Index>& point) {
    std::vector<Index> at;
    at.reserve(walks.size());
    for (const auto& [start, step, axis] : walks) {
      at.push_back(axis < 0 || result[axis].is_one() ? start : start + step * point[axis]);
    }
    return at;
  };
  return name_after(view(op, x, result, source), x, "[...]");
}

}  // namespace frontend

using namespace frontend;

Tensor Tensor::operator[](const std::vector<Subscript>& subscripts) const {
  const Operation op("indexing", {*this});
  if (is_advanced(subscripts)) return gather(op, *this, subscripts);
  Tensor part = subscript(op, *this, subscripts);
  if (part.rank() > 0 || count<Ellipsis>(subscripts) > 0) return part;
  return snapshot(op, part);
}

std::vector<Tensor> split(const Tensor& x, int64_t sections, int axis) {
  const Operation op("split", {x});
  axis = op.axis(axis, x.rank());
  if (sections < 1 || sections > kMaxOperations) {
    op.fail("the number of sections must be from 1 to ", kMaxOperations, ", not ", sections);
  }
  const Index& whole = dims(x)[axis].size;
  op.require(floor_mod(whole, sections),
             say("axis ", axis, " of ", x, " does not divide into ", sections, " equal sections"));
  const Index size = op.extent(floor_div(whole, sections), whole);
  std::vector<Tensor> parts;
  parts.reserve(sections);
  for (int64_t i = 0; i < sections; ++i) parts.push_back(slice_axis(op, x, axis, i * size, size));
  return parts;
}

std::vector<Tensor> split(const Tensor& x, const std::vector<Index>& cuts, int axis) {
  const Operation op("split", {x});
  axis = op.axis(axis, x.rank());
  std::vector<Tensor> parts;
  Slice slice;
  for (size_t i = 0; i <= cuts.size(); ++i) {
    slice = {slice.stop, i < cuts.size() ? std::optional(cuts[i]) : std::nullopt};
    const auto [start, size] = resolve(op, slice, dims(x)[axis].size);
    parts.push_back(slice_axis(op, x, axis, start, size));
  }
  return parts;
}

}  // namespace tilewright
