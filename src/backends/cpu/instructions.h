#pragma once

#include "backends/cpu/lookahead.h"
#include "backends/cpu/source.h"
#include "backends/cpu/traffic.h"
#include "ir/target.h"

namespace tilewright::cpu {

// What a chain needs to know of the task around it.
struct Task {
  Index work;          // the offset of the working space
  Index siblings = 1;  // how many tasks its launch has
  int stage = 0;       // 0 in code outside any launch
  ir::Values read;     // all the arrays that it reads
  Traffic traffic;
  Lookahead lookahead;
  std::map<const ir::Op*, std::string> far;  // for each streamed Store, the condition
};

// Writes a chain of primitives, or a lone one, as loops around tilelib calls. Results that have a place in
// scratch are already declared.
void emit_chain(Source& out, std::span<const ir::Op> chain, const Task& task, const Target& target);

// Whether it is a sort that may run graphs of its own.
bool may_share_sort(const ir::Op& op);

// Declares the variables of `axes`, given `counter`, which counts their points in row-major order.
void unflatten(Source& out, const std::string& counter, std::span<const ir::Axis> axes);

}  // namespace tilewright::cpu
