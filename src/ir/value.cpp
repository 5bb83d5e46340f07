#include "ir/value.h"

namespace tilewright::ir {

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Index address(const Element& element) {
  Index sum;
  for (size_t d = 0; d < element.at.size(); ++d) sum = sum + element.at[d] * element.value->strides[d];
  return sum;
}

}  // namespace tilewright::ir
