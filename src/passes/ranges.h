// The values that integer arithmetic can give.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

ir::Interval range_of(DType dtype);
bool fits(ir::Interval range, DType dtype);

// Of a function whose result has this type, given its operands' ranges. Nothing if it may wrap, or if
// nothing is known.
std::optional<ir::Interval> range_of(ir::Fn fn, DType dtype, std::span<const ir::Interval> operands);

// Of each node, as above. `known` has those of some tensors.
std::vector<std::optional<ir::Interval>> ranges_of(const ir::Expr& expr,
                                                   const std::map<ir::Value, ir::Interval>& known = {});

// Of the integers in a function of Tensor IR.
class Ranges {
 public:
  explicit Ranges(const ir::Function& function);

  [[nodiscard]] ir::Interval of(const ir::Expr& expr) const;

 private:
  std::map<ir::Value, ir::Interval> tensors_;
};

}  // namespace tilewright::passes
