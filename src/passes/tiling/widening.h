// Operands of a product that lie in memory in a narrower type than it multiplies.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// The element whose value `expr` has, if it does no more than widen one.
std::optional<ir::Element> widened_element(const ir::Expr& expr);

// A narrow element times a float, as quantised weights and their scale are.
struct Scaled {
  ir::Element element;
  ir::Expr factor;
};
// Looks past any rounding of that product.
std::optional<Scaled> scaled_element(const ir::Expr& expr);

ir::Expr converted(const ir::Expr& expr, DType dtype);

}  // namespace tilewright::passes
