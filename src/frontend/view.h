// Views: other ways to index a tensor's storage. They add no operation to the kernel.
#pragma once

#include "frontend/operation.h"

namespace tilewright::frontend {

// Gives, for a point of the view, the point of the viewed tensor.
using PointMap = std::function<std::vector<Index>(const std::vector<Index>&)>;

Tensor view(const Operation& op, const Tensor& x, const Dims& dims, const PointMap& source,
            Access access = Access::Writable);
// Axis i of the view is axis origins[i] of x, or a new one for -1. Axes of x that are left out are read at 0.
Tensor rearrange(const Operation& op, const Tensor& x, const std::vector<int>& origins);
// With new axes of size 1, at these positions of the result.
Tensor with_axes(const Operation& op, const Tensor& x, const std::vector<int>& axes);
Tensor broadcast_view(const Operation& op, const Tensor& x, const Dims& dims);
Tensor flatten(const Operation& op, const Tensor& x);

// Names a view after what it views, such as "k.T".
Tensor name_after(const Tensor& view, const Tensor& x, std::string_view suffix);

// Basic indexing that always gives a view, even of one element.
Tensor subscript(const Operation& op, const Tensor& x, const std::vector<Subscript>& subscripts);

// A tensor and one of its axes. With no axis given, the flattened tensor and its only one.
struct Along {
  Along(const Operation& op, const Tensor& tensor, std::optional<int> given)
      : x(given ? tensor : flatten(op, tensor)), axis(op.axis(given.value_or(0), x.rank())) {}

  Tensor x;
  int axis;
};

}  // namespace tilewright::frontend
