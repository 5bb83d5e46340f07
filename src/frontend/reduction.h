// What the operations over some axes of a tensor have in common.
#pragma once

#include "frontend/nest.h"

namespace tilewright::frontend {

// Checks the options against `x`, and reduces tensors of its shape.
class Reduction {
 public:
  Reduction(std::string_view name, const Tensor& x, const ReduceOptions& options);

  // For operations that have no value for no items. A mask gives them one.
  void require_items() const;
  // How many items each result has, unless there is a mask.
  [[nodiscard]] Index count() const;

  // Combines the formula's values, but for those that are masked. The result lacks the reduced axes.
  [[nodiscard]] Tensor combine(Fn fn, const std::function<Item(Nest&)>& formula) const;
  // With the reduced axes put back at size 1: always, or as `keepdims` says.
  [[nodiscard]] Tensor expand(const Tensor& reduced) const;
  [[nodiscard]] Tensor finish(const Tensor& reduced) const { return keepdims_ ? expand(reduced) : reduced; }

  const Operation op;
  const std::vector<int> axes;

 private:
  Tensor x_;
  std::optional<Tensor> where_;
  bool keepdims_;
};

// Back from reduction_type(dtype). The wide type's lowest and highest values become the narrow type's.
Tensor narrow(const Operation& op, const Tensor& wide, DType dtype);

}  // namespace tilewright::frontend
