#pragma once

#include "codegen/cpu/source.h"
#include "ir/target.h"

namespace tilewright::cpu {

// Writes a chain of primitives, or a lone one, as loops around tilelib calls. Results that have a place in
// scratch are already declared. `work` is the offset of the working space.
void emit_chain(Source& out, std::span<const ir::Op> chain, const Index& work, const Target& target);

// Declares the variables of `axes`, given `counter`, which counts their points in row-major order.
void unflatten(Source& out, const std::string& counter, std::span<const ir::Axis> axes);

}  // namespace tilewright::cpu
