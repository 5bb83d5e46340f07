// The two sides of a product, however it was spelled.
#pragma once

#include "passes/decoding/formulas.h"
#include "passes/tiling/widening.h"

namespace tilewright::passes {

// The sum of x * weights over one depth of constant length.
struct Operands {
  std::vector<ir::Axis> axes;  // those of the result, and then the depth
  ir::Expr x;
  ir::Expr weights;
  int rows;  // the longest axis that only the weights have
};

// The ways to see `op` as such a product, the likelier first. It may be a Contract, over any number of axes,
// or a sum over blocks of the scaled results of one. The weights must come from integers or bytes in memory.
std::vector<Operands> as_products(ir::Function& function, const Formulas& formulas, const ir::Op& op);

// `expr` as an element of one byte, times a float32, which may be 1.
std::optional<Scaled> as_scaled(const Formulas& formulas, const ir::Expr& expr);

}  // namespace tilewright::passes
