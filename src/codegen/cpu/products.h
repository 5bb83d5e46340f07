#pragma once

#include "codegen/cpu/instructions.h"

namespace tilewright::cpu {

// As emit_chain, for a product with its epilogue, or the packing of an operand.
void emit_product(Source& out, std::span<const ir::Op> chain, const Task& task, const Target& target);

}  // namespace tilewright::cpu
