#include "ir/target.h"

namespace tilewright {

void identify(const Target& target, Hash& hash) {
  // Taken apart so that a new field does not compile until it is hashed. The name decides the back end.
  const auto& [name, architecture, flags, vector_bytes, vector_registers, dot_bfloat16, dot_int16, dot_int8,
               l1_bytes, l2_bytes, cores, backend] = target;
  hash.add(name).add(vector_bytes).add(vector_registers).add(dot_bfloat16).add(dot_int16).add(dot_int8);
  hash.add(l1_bytes).add(l2_bytes).add(cores);
}

}  // namespace tilewright
