#include "ir/target.h"

namespace tilewright {

void identify(const Target& target, Hash& hash) {
  // The structured binding stops compiling when a field is added, until that is hashed too. The name
  // determines the back end.
  const auto& [name, architecture, flags, vector_bytes, vector_registers, dot_bfloat16, dot_int16, dot_int8,
               l1_bytes, l2_bytes, l3_bytes, l3_cores, memory_nodes, cores, start_cycles, backend] = target;
  hash.add(name).add(vector_bytes).add(vector_registers).add(dot_bfloat16).add(dot_int16).add(dot_int8);
  hash.add(l1_bytes).add(l2_bytes).add(l3_bytes).add(l3_cores).add(memory_nodes).add(cores).add(start_cycles);
}

}  // namespace tilewright
