// Products on an accelerator, whose operands must first be copied to where its cores can read them.
#pragma once

#include "passes/tiling/form.h"

namespace tilewright::device {

// On the matrix unit with either operand on the left, and last a plain sum.
std::span<const passes::Form* const> product_forms();

// A new tile that holds `expr` over some axes of `reader`, the last of them innermost.
ir::Element staged(passes::TaskBuilder& task, const ir::Op& reader, const ir::Expr& expr,
                   const std::vector<int>& axes);

}  // namespace tilewright::device
