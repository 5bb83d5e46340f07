#pragma once

#include "backends/cpu/lookahead.h"
#include "backends/cpu/source.h"
#include "backends/cpu/traffic.h"
#include "ir/target.h"

namespace tilewright::cpu {

// What a chain needs to know of the task around it.
struct Task {
  Index work;  // the offset of the working space
  Traffic traffic;
  Lookahead lookahead;
  std::map<const ir::Op*, std::string> far;  // for each streamed Store, the condition
};

// Writes a chain of primitives, or a lone one, as loops around tilelib calls. Results that have a place in
// scratch are already declared.
void emit_chain(Source& out, std::span<const ir::Op> chain, const Task& task, const Target& target);

// Declares the variables of `axes`, given `counter`, which counts their points in row-major order.
void unflatten(Source& out, const std::string& counter, std::span<const ir::Axis> axes);

}  // namespace tilewright::cpu
