#include "ir/value.h"

#include <algorithm>

namespace tilewright::ir {

Index lookup(const Element& element, Interval bounds, bool optional) {
  Atom atom{.kind = Atom::Kind::Lookup,
            .bounds = bounds,
            .operands = element.at,
            .array = element.value,
            .optional = optional};
  return from_term({std::make_shared<Atom>(std::move(atom)), 1});
}

bool has_lookup(const Index& index) {
  bool found = false;
  for_each_lookup(index, [&](const Atom& /*unused*/) { found = true; });
  return found;
}

bool has_lookup(const Element& element) {
  return std::ranges::any_of(element.at, [](const Index& index) { return has_lookup(index); });
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Shape dense_strides(const Shape& shape, int innermost) {
  if (innermost < 0) return row_major_strides(shape);
  Shape others = shape;
  others[innermost] = 1;
  Shape strides = row_major_strides(others);
  for (Index& stride : strides) stride = stride * shape[innermost];
  strides[innermost] = 1;
  return strides;
}

Index address(const Element& element) {
  Index sum;
  for (size_t d = 0; d < element.at.size(); ++d) sum = sum + element.at[d] * element.value->strides[d];
  return sum;
}

}  // namespace tilewright::ir
