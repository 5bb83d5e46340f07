// What the passes know about the machine that they compile for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>
#include "support/hash.h"

namespace tilewright {

namespace passes {
class Backend;
}

struct Target {
  std::string name;                // as TILEWRIGHT_TARGET spells it
  std::string architecture;        // empty if it suits any
  std::vector<std::string> flags;  // what tells the system compiler of the instruction set

  int vector_bytes = 16;
  int vector_registers = 16;
  bool dot_bfloat16 = false;  // multiplies pairs of bfloat16 into float32 lanes
  bool dot_int16 = false;     // pairs of int16 into int32 lanes
  bool dot_int8 = false;      // fours of int8 into int32 lanes

  int64_t l1_bytes = 32 << 10;  // per core
  int64_t l2_bytes = 1 << 20;   // per core
  int64_t l3_bytes = 32 << 20;  // of one such cache
  int l3_cores = 4;             // that share it
  int memory_nodes = 1;
  // How many cores to plan for. A fact of the machine, never of the thread count: plans decide the order of
  // sums, and results must not depend on how many threads run.
  int cores = 4;
  int start_cycles = 10000;  // until the other cores take part in a launch

  const passes::Backend* backend = nullptr;
};

// Adds all that a plan depends on.
void identify(const Target& target, Hash& hash);

}  // namespace tilewright
